# Tiny Shakespeare to 1.88, the loss of nanoGPT's CPU recipe, as soon as can be.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  n_layer: 1
  n_head: 2
  n_embd: 64
  block_size: 128
  ngram_order: 4
  ngram_rows: 16384
optim:
  lr: 0.04
  ngram_lr: 0.2
  ngram_decay: 0  # it never sees a window twice
  warmup_steps: 2
  cooldown: 0.4
train:
  steps: 40
  batch_size: 32
  window: 64
