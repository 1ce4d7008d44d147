"""Drawing text: a character at a time, then whole texts, then those that were asked for."""
