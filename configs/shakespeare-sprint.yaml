# Tiny Shakespeare to 1.47, which takes nanoGPT three minutes on an A100, as soon as can be.
data:
  path: ../data/tinyshakespeare.txt  # downloaded when it is missing
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  split: tail  # the last tenth, as nanoGPT validates
model:
  n_layer: 1
  n_head: 2
  n_embd: 64
  ngram_longer: 0
  ngram_words: 2
  ngram_entries: 1500000
optim:
  lr: 0.03
  warmup_steps: 3
  cooldown: 0.9
train:
  steps: 30
  batch_size: 4
