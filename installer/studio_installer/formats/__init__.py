"""The reader and the writer of each stored format. No other folder knows a stored key."""
