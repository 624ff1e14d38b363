"""What a studio is beside its packages: the steps that build it, and the commands that start it."""
