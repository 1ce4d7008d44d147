"""The file formats of tabular data. Each is a subclass of `Format`, and is listed in tabular.py."""
