"""The loop that installs and verifies, and its remedies for a failure."""
