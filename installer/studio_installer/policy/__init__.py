"""Decisions, as pure functions of the model's values. They touch no file, process or event."""
