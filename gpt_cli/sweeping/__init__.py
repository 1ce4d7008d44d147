"""A sweep trains a grid of settings in worker processes, and can resume after a stop."""
