"""Sweeps, which validate many runs, share them among workers, and resume after a stop."""
