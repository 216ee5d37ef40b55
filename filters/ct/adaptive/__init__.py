"""The default method: LC-NLM in units of the slice's own noise, followed by a Wiener step."""
