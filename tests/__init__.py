import gc

# As in the `gpt` command, collecting garbage rarely saves searching torch's million objects.
gc.set_threshold(100_000)
