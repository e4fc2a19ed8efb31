"""A small Discord on loopback, for running the real bot process against."""
