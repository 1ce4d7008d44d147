"""Reads a text from its paths, and so deals with files, archives, encodings and tabular data."""
