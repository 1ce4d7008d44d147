"""`gpt serve`: a local page, and completions in the shape that OpenAI's clients expect."""
