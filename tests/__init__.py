"""Tests, and the tiny models and simulated Discord that they run on."""
