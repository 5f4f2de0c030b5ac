"""The entry of `python -m mpipca`."""

from mpipca.cli.main import main

if __name__ == "__main__":
    main()
