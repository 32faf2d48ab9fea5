"""Reads texts that need no labels, a batch at a time, and writes their rows again with more columns."""
