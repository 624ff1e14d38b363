"""Detects the machine's system, GPUs and drivers, and describes them as one `Host` value."""
