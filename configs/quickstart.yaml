# A first model in about half a minute, on a text that comes with Python.
# Settings left out are chosen to suit the text; docs/config.md lists them all.
data:
  path: builtin:python-docs  # or your own file or folder, relative to this file
model:
  preset: modern
  n_layer: 2
  n_head: 4
  n_embd: 128
train:
  steps: 900  # or a budget, such as time: 5m
  eval_interval: 150
