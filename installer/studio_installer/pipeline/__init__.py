"""The stages of an install. `commands.install` puts them in order."""
