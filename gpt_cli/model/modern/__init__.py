"""This package has what the modern preset adds to the textbook model. Start with lookups.py."""
