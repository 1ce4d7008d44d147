"""Reads tabular data: files such as CSV and JSON, which have rows with named fields.

Start with rows.py, which says what the readers share, and file_types.py, which chooses a reader.
"""
