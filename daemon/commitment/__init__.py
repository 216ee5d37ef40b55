"""Storage Commitment Push Model (PS3.4 annex J): asking destinations, and answering senders."""
