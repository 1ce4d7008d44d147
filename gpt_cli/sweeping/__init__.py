"""Sweeps, which train a grid of settings in worker processes and can resume after a stop."""
