"""The files that make up a run on disk. docs/run-folder.md describes them."""
