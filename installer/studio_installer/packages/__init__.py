"""Where packages come from: settings, indexes, downloads, uv and the lock."""
