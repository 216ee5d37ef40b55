"""LC-NLM, the CT filter."""
