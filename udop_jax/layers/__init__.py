"""Building blocks that know nothing of documents or of any one model."""
