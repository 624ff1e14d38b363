"""Components: files that the installer itself generates in a venv, alongside the wheels."""
