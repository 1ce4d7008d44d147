"""The data pipeline, which turns files into batches of character ids."""
