"""Kernels are faster implementations of a model's layers, which are swapped in from outside.

Only torch.nn's basic layers, the attention core and, in decoding, the lookups are replaced, and
only where nobody has edited or hooked them. Without these kernels every result is the same, up to
rounding and dropout's random masks.
"""
