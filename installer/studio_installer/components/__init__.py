"""What the installer puts in a venv beside the wheels."""
