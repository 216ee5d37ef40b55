"""Drawing patch databases from simulated scans, or from a site's own."""
