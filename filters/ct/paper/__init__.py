"""LC-NLM as published."""
