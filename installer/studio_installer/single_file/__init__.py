"""The whole installer as one install.py, which studios ship and every venv keeps."""
