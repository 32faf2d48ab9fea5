"""Reviewing a bank, reading it back, and keeping track of who wrote each row."""
