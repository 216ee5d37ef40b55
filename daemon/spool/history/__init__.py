"""What arrived, what the filter made of it, and where it went."""
