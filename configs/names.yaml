# New first names. Then: gpt sample runs/names -n 20 --new-only
data:
  path: ../data/names.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/makemore/master/names.txt
  sha256: 0a30b5557f192f32ab962680889aac5f6fda0f4cecf40a6d0b5694f58ea8cc4d
  format: lines  # each line is an item, and never sees its neighbours
model:
  n_layer: 2
  n_head: 4
  n_embd: 192
  ngram_words: 2
  ngram_dropout: 0.1
  tally: false  # names have no brackets
optim:
  ngram_lr: 1.0
  ngram_decay: 0.1
  ngram_refill: false
train:
  steps: 970  # eight passes
  time: 55s  # on a slower machine, fewer
  batch_size: 256
