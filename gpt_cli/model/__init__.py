"""The network, in plain PyTorch.

Read gpt.py, embedding.py, block.py, attention.py and feed_forward.py; modern/ can wait.
Shapes: B windows, T positions, C channels (n_embd), H heads, D channels in a head, V characters.
"""
