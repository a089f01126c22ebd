"""`python -m convloom`."""

from convloom.cli.main import main

main()
