"""`python -m studio_installer`."""

from studio_installer.cli import main

main()
