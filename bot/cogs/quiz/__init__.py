"""The quiz in Discord: its commands, its messages and the host that posts them."""
