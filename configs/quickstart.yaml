# A first model in half a minute, on a text that comes with Python.
# Settings left out are chosen to suit the text; the run's config.yaml shows them all.
data:
  path: builtin:python-docs  # or your own file or folder, relative to this file
model:
  preset: modern  # or classic, the textbook Transformer
  n_layer: 2
  n_head: 2
  n_embd: 128
train:
  time: 30s  # or a fixed length, such as steps: 1000
