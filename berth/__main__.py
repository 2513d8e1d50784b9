"""The entry point of `python -m berth`."""

from berth.cli import main

main()
