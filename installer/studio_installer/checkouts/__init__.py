"""A studio's git checkout: finding a newer commit, and moving there or back."""
