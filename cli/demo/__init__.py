"""`quietscan demo`: a scanner, a node and a PACS on loopback."""
