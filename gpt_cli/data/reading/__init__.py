"""Reading text from paths, which involves files, archives, encodings and tabular data."""
