"""Query and retrieve: finding series in a destination, and bringing them to the node."""
