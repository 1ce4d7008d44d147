"""The server behind `gpt serve`: a local web page, and an OpenAI-compatible completions API."""
