"""Exports a model to formats that run without this package."""
