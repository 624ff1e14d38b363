"""Reads what users and studios write: requirements, host files, tables and profiles."""
