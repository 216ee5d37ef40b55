"""Files plus one SQLite database: the only shared state, and the only code that holds SQL."""
