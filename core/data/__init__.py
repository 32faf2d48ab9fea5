"""Data sets: known names, hub ids and users' files."""

from .known import credit
from .load import load_dataset
from .pairs import read_pairs
from .sampling import sample_examples
from .sources import local_path

__all__ = ["credit", "load_dataset", "local_path", "read_pairs", "sample_examples"]
