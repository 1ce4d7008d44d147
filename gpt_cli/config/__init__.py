"""Settings: their schema, where they come from, and what is chosen for those left out."""
