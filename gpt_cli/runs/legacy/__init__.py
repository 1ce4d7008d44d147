"""Reads the file formats of earlier releases, so that their runs still open."""
