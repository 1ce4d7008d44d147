# Tiny Shakespeare in few, large steps: what `make bench` runs on a GPU. It has never been run on one.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  n_layer: 2
  n_head: 2
  n_embd: 128
train:
  steps: 245  # three epochs
  batch_size: 48
