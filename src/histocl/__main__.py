"""``python -m histocl``."""

from histocl.cli import main

main()
