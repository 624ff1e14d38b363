"""Files, locks, processes and threads, with no knowledge of packages."""
