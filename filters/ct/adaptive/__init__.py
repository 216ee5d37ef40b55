"""The default method: a learned filter that follows the slice's own noise."""
