"""Many runs from one command: checking them all, sharing them out, and going on after a stop."""
