"""What a run is on disk. docs/run-folder.md describes it."""
