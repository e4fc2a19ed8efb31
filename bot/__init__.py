"""The application: the Discord bot, the quiz and the command line."""
