"""The data pipeline turns files into batches of character ids."""
