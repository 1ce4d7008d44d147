# Tiny Shakespeare in one short run. docs/performance.md has its loss and its time.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  preset: modern
  n_layer: 1
  n_head: 2
  n_embd: 64
  ngram_entries: 1800000  # more predict a little better; these keep the checkpoint under 8 MB
optim:
  lr: 0.03
  warmup_steps: 3
  cooldown: 0.9
train:
  steps: 260  # about half an epoch
  batch_size: 8
