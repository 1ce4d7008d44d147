# The textbook Transformer with AdamW, at the size of nanoGPT's CPU recipe.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  preset: classic
  n_layer: 4
  n_head: 4
  n_embd: 128
  block_size: 64
  dropout: 0.0
optim:
  name: adamw
  lr: 2e-3
  warmup_steps: 100
train:
  steps: 2000
  batch_size: 12
