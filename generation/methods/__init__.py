"""The ways to write a counterfactual."""
