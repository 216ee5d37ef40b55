"""Accept associations, write the bytes as they came, and answer success only once they are on disk."""
