"""What both methods share of LC-NLM: the kd-tree search for one nearest patch, and the blend of the matches."""
