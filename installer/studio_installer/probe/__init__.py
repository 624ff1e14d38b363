"""The script that runs inside the venv, and its runner."""
