"""Measurements on real transcripts. Run one with `python -m benchmarks.NAME`."""
