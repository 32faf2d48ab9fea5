"""Finds a data set by its name: a known one, a path or a hub id."""
