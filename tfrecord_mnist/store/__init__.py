"""A split on disk: its names, files, manifest and statistics; opening and publishing it."""
