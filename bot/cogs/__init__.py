"""The Discord commands and their views."""
