# Where a course starts: no blocks, so each character is guessed from the one before it alone.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  preset: classic
  n_layer: 0
  positions: none
  norm_position: none
  block_size: 256
optim:
  name: adamw
  lr: 0.005
  cooldown: 1
train:
  steps: 600
  batch_size: 8
