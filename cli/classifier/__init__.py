"""The commands that make a classifier and use it."""
