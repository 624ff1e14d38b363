"""Recognises and keeps the packages that the user built themselves."""
