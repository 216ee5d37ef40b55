"""The node: a module for each stage, from receive to deliver."""
