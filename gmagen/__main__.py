"""For `python -m gmagen` and `accelerate launch -m gmagen`."""

from gmagen.cli import main

if __name__ == "__main__":
    main()
