"""The `quietscan` program: a module for each command."""
