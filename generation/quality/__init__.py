"""Measuring how good a bank is."""
