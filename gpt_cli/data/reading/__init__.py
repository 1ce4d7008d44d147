"""Reads the user's text from files: plain, in archives, or tabular data such as CSV and JSON."""
