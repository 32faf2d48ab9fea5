"""Checks that users run: `verify` on an output, and `doctor` on their machines."""
