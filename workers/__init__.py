"""Executing work items on a loaded model, in this process or in a Ray actor."""
