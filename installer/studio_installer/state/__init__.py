"""What a venv or a bundle remembers between runs, and the formats of those files."""
