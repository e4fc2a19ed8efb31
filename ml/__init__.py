"""The library: transcripts in, lines, models and answers out. It knows nothing of Discord."""
