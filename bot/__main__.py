"""`python -m bot` is the whosaidit command."""

from bot.cli.main import main

if __name__ == "__main__":
    main()
