"""config.yaml: frozen and typed, and validated once, at the edge."""
