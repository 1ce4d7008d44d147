"""These modules time the real `gpt` command. docs/performance.md has the method and figures."""
