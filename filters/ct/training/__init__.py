"""Fitting, and building databases. Filtering needs none of it."""
