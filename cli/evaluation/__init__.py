"""What `quietscan evaluate` measures on a site's own scans, and the report that it writes."""
