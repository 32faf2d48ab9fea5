"""Text to token ids, the same for every engine that holds weights."""
