"""Pure decisions from the constraint files: the torch build, the rules, what is wanted."""
