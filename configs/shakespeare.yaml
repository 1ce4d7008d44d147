# Tiny Shakespeare to a validation loss below 1.47, which takes nanoGPT three minutes on an A100.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  preset: modern
  n_layer: 2
  n_head: 4
  n_embd: 128
  block_size: 256
  ngram_rows: 16384  # more rows learn faster; these keep the checkpoint under 10 MB
train:
  steps: 600
  batch_size: 24
