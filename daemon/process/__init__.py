"""The filter queue, and the worker processes that empty it."""
