"""The files that one training of a model, a run, keeps in its folder. See docs/run-folder.md."""
