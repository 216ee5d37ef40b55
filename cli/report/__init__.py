"""`quietscan report`: a period's account of each scanner and protocol."""
