"""Faster routes to the same numbers, put into a model from outside.

Only torch.nn's own leaves and the attention core are replaced, and only where nobody has edited
or hooked them. Without them every result is the same, up to rounding and dropout's draws.
"""
