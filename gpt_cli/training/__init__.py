"""The training loop, and everything that sets it up."""
