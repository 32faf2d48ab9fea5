"""The commands that check an output or a machine."""
