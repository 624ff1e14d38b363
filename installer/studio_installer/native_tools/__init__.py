"""Native tools, such as a compiler or FFmpeg, which lie inside the venv and need no root."""
