"""A run is one training of a model, and keeps its files in a folder. See docs/run-folder.md."""
