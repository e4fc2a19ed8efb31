"""The whosaidit command."""
