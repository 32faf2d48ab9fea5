"""What is done around any selector: leakage, pairing, prompt order, and the select stage's steps."""
