"""The commands that work on a bank of counterfactuals."""
