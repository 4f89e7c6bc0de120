import sys

from textprep.app.cli import main

if __name__ == "__main__":
    sys.exit(main())
