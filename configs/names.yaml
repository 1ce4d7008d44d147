# New first names. Then: gpt sample RUN -n 20 --new-only
data:
  path: ../data/names.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/makemore/master/names.txt
  sha256: 0a30b5557f192f32ab962680889aac5f6fda0f4cecf40a6d0b5694f58ea8cc4d
  format: lines  # each line is an item, and never sees its neighbours
model:
  n_layer: 2
  n_head: 4
  n_embd: 128
  ngram_order: 6
  tally: false  # names have no brackets
optim:
  lr: 0.02
  weight_decay: 0.1
  cooldown: 0.9
  distillation: 0.7  # against learning so small a list by heart
train:
  steps: 600  # five epochs
  batch_size: 256
