"""The derived series as a whole: one decision, whole or flagged, following its source, and going when that goes."""
