"""Run gmagen from a checkout: `python cli.py --help`."""

from gmagen.cli import main

if __name__ == "__main__":
    main()
