"""Text generation.

`sampler` samples one character at a time, `generation` builds whole texts from those, and
`selection` keeps the texts that satisfy the request.
"""
