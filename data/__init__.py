"""Loads data sets: known names, hub ids and users' files."""

from .load import load_dataset
from .pairs import read_pairs
from .sampling import sample_examples
from .sources.known import credit
from .sources.resolve import local_path

__all__ = ["credit", "load_dataset", "local_path", "read_pairs", "sample_examples"]
