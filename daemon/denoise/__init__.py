"""From an object to its derived image: an adapter for each filter, and one table of them."""
