"""Edits of texts in a script without spaces."""

from contrast_icl.core.hashing import digest
from contrast_icl.core.records import Example
from contrast_icl.generation.attempts import Assignment, distance


def test_the_distance_counts_characters():
    assert distance("这块屏幕很暗", "这块屏幕很亮") == 1 / 6
    assert distance("a dull café 👍", "a fine café 👍") == 1 / 4


def test_only_their_stored_attempts_are_renamed():
    for text, kept in [("a dull café 👍", True), ("屏幕很暗", False)]:
        row = Assignment(Example("a", (text,), "Negative"), "Positive")
        assert (row.key == digest(row.example.fields, row.example.label, row.target)) == kept
