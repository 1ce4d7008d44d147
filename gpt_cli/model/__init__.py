"""This package is the neural network, in plain PyTorch.

Start with gpt.py, then read embedding.py, block.py, attention.py and feed_forward.py. On a first
reading, skip whatever comes from modern/, and the `cache` argument, which only sampling uses.

In the notes on tensor shapes, B is the batch size, T the number of positions in a window of text,
C the number of channels (n_embd), H the number of attention heads, D the number of channels in one
head, and V the size of the vocabulary.
"""
