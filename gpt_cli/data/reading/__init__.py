"""From paths to texts: files, archives, encodings and tables."""
