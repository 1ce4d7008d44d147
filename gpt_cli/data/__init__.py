"""From files to batches of character ids."""
