"""The default method: a learned filter that descends from LC-NLM, and follows the slice's own noise."""
