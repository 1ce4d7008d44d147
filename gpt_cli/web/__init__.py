"""`gpt serve` offers a local web page and an OpenAI-compatible completions API."""
