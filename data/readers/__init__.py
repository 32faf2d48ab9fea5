"""Readers that turn a user's file or folder into a table of texts."""
