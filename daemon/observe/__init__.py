"""Metrics, health, the status page and logs. It reads; it never decides."""
