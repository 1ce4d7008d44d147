"""Defines the settings, loads them from YAML, and tracks which of them the user gave."""
