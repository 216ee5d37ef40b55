"""AAR, the nuclear-medicine filter."""
