"""The schema of the settings, their loading, and the automatic values for those left out."""
