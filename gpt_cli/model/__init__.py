"""The network. Shapes use B for windows, T for positions, C for n_embd and H for n_head."""
