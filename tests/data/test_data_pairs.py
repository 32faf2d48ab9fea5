"""Pairs that people wrote, from users' files and from the published sets."""

import csv
from collections import Counter

import pytest
from data_files import NLI, SENTIMENT, as_csv, load, rows_of, save

from contrast_icl.core.errors import UserError
from contrast_icl.data import read_pairs
from contrast_icl.data.spec import DataSpec

A, B = ("A warm and funny film", "Positive"), ("A cold and dreary film", "Negative")
C, D = ("The plot drags on and on", "Negative"), ("The plot races on and on", "Positive")
PAIRS = [(*A, *B), (*C, *D)]


def read(folder, header, rows, task=SENTIMENT, **keys):
    return read_pairs(DataSpec(name=str(save(folder, "pairs.csv", as_csv(rows, header))), **keys), task)


def flat(pairs):
    return [
        (*p.original.fields, p.original.label, *p.counterfactual.fields, p.counterfactual.label)
        for p in pairs
    ]


@pytest.mark.parametrize(
    ("header", "rows", "keys"),
    [
        (("Text", "Sentiment", "batch_id"), [(*A, 7), (*B, 7), (*C, 3), (*D, 3)], {}),
        (("text", "label", "Pair ID"), [(*A, 7), (*C, 3), (*B, 7), (*D, 3)], {}),
        (("text", "label", "id"), [(*A, "x"), (*B, "x"), (*C, "y"), (*D, "y")], {}),
        (None, [(*A, 10), (*B, 10), (*C, 11), (*D, 11)], {}),
        (("text", "label", "k"), [(*A, 7), (*C, 3), (*B, 7), (*D, 3)], {"pair_id": "k"}),
        (("text", "label", "pair", "revised"), [(*A, 1, 0), (*B, 1, 1), (*C, 2, 0), (*D, 2, 1)], {}),
        (
            ("text", "label", "pair", "kind"),
            [(*B, 1, "edit"), (*A, 1, "original"), (*C, 2, "original"), (*D, 2, "edit")],
            {},
        ),
        (("text", "label", "counterfactual", "counterfactual_label"), PAIRS, {}),
        (("original_text", "original_label", "Revised Text", "revised_label"), PAIRS, {}),
        (("original", "label", "counterfactual"), [pair[:3] for pair in PAIRS], {}),
        (("review", "sentiment", "cf_text"), [pair[:3] for pair in PAIRS], {}),
        (("a", "b", "c", "d"), PAIRS, {"counterfactual": "c", "counterfactual_label": "d"}),
    ],
)
def test_each_layout_gives_the_same_pairs(tmp_path, header, rows, keys):
    pairs = read(tmp_path, header, rows, **keys).pairs
    assert flat(pairs) == PAIRS
    assert [pair.counterfactual.id for pair in pairs] == [pair.original.id + "~cf" for pair in pairs]


def test_originals_are_the_examples_of_the_same_file(tmp_path):
    pairs = read(tmp_path, ("text", "label", "pair_id"), [(*A, 1), (*B, 1), (*C, 2), (*D, 2)]).pairs
    assert tuple(pair.original for pair in pairs) == load(tmp_path / "pairs.csv").examples


def test_a_pair_with_an_empty_half_is_skipped_and_an_unrevised_one_is_kept(tmp_path):
    rows = [(*A, 1), ("", "Negative", 1), (*C, 2), (*C, 2)]
    found = read(tmp_path, ("text", "label", "pair_id"), rows)
    assert flat(found.pairs) == [(*C, *C)]
    assert found.metadata["skipped_rows"] == {"empty text": [3], "other half skipped": [2]}
    found = read(tmp_path, ("text", "label", "counterfactual"), [(*A, " "), (*C, D[0])])
    assert (flat(found.pairs), found.metadata["skipped_rows"]) == (PAIRS[1:], {"empty text": [2]})


def test_pairs_of_two_fields(tmp_path):
    header, row = ("premise", "hypothesis", "label"), ("A dog runs.", "It moves.", "entailment")
    edited = read(
        tmp_path, (*header, "new_premise", "new_label"), [(*row, "A dog is still.", "contradiction")], NLI
    )
    assert flat(edited.pairs) == [(*row, "A dog is still.", "It moves.", "contradiction")]
    edited = read(tmp_path, (*header, "counterfactual", "cf_label"), [(*row, "It is late.", "neutral")], NLI)
    assert flat(edited.pairs) == [(*row, "A dog runs.", "It is late.", "neutral")]
    with pytest.raises(UserError, match="counterfactual_label: COLUMN"):
        read(tmp_path, (*header, "counterfactual"), [(*row, "It is late.")], NLI)


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        (("text", "label"), [A, B, C, D], "Found no pairs"),
        (("text", "label", "pair_id"), [(*A, 1), (*B, 1), (*C, 2)], r"'2' in 1 row \(line 4\)"),
        (("text", "label", "pair_id"), [(*A, 1), (*B, 1), (*C, 1)], "'1' in 3 rows"),
        (("text", "label", "revised", "edited"), [(*A, B[0], C[0])], "counterfactual: revised"),
    ],
)
def test_what_is_no_pair_is_refused(tmp_path, header, rows, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, header, rows)


LAYOUTS = [
    (("text", "label", "pair_id"), [(*A, 1), (*B, 1), (*C, 2), (*D, 2)], {}),
    (("text", "label", "k"), [(*A, 1), (*B, 1), (*C, 2), (*D, 2)], {"pair_id": "k"}),
    (("text", "label", "counterfactual"), [pair[:3] for pair in PAIRS], {}),
    (("text", "label", "revised", "revised_label"), PAIRS, {}),
    (("a", "b", "c"), [pair[:3] for pair in PAIRS], {"counterfactual": "c"}),
]


@pytest.mark.parametrize(("header", "rows", "keys"), LAYOUTS)
def test_a_source_gives_originals_and_a_target_both_halves(tmp_path, header, rows, keys):
    path = save(tmp_path, "pairs.csv", as_csv(rows, header))
    source, target = load(path, **keys), load(path, default_split="test", **keys)
    assert (rows_of(source), source.pair_ids, flat(source.pairs)) == ([A, C], [], PAIRS)
    assert rows_of(target) == [A, B, C, D]
    ids = [example.id for example in target.examples]
    assert target.pair_ids == [tuple(ids[:2]), tuple(ids[2:])]
    for halves, expected in {"originals": [A, C], "edits": [B, D], "both": [A, B, C, D]}.items():
        for split in ("train", "test"):
            assert rows_of(load(path, default_split=split, halves=halves, **keys)) == expected


def test_an_edit_without_its_original_is_no_original(tmp_path):
    rows = [(*B, 1, "edit"), (*A, 1, "original"), (*D, 2, "edit"), (*C, 3, "original")]
    path = save(tmp_path, "pairs.csv", as_csv(rows, ("text", "label", "pair", "kind")))
    assert rows_of(load(path, pair_id="pair")) == [A, C]
    assert load(path, default_split="test", pair_id="pair").pair_ids == [("pairs-1", "pairs-0")]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("pairID", "abcd"),
        ("group", "xyyx"),
        ("edited", ["3 May 2021", "", "4 May 2021", ""]),
        ("edited", "0110"),
    ],
)
def test_columns_that_only_sound_like_pairs_change_nothing(tmp_path, name, cells):
    rows = [(*row, cell) for row, cell in zip([A, B, C, D], cells, strict=True)]
    path = save(tmp_path, "plain.csv", as_csv(rows, ("text", "label", name)))
    assert rows_of(load(path)) == rows_of(load(path, default_split="test")) == [A, B, C, D]
    with pytest.raises(UserError, match="Found no pairs"):
        load(path, halves="edits")


def test_a_target_does_not_guess_the_label_of_a_revised_text(tmp_path):
    path = save(tmp_path, "pairs.csv", as_csv([pair[:3] for pair in PAIRS], ("text", "label", "revised")))
    with pytest.raises(UserError, match="have the other label"):
        load(path, default_split="test")
    assert rows_of(load(path, default_split="test", halves="both")) == [A, B, C, D]
    assert rows_of(load(path, default_split="test", halves="originals")) == rows_of(load(path)) == [A, C]


def test_a_sample_keeps_pairs_whole(real_data):
    source = load("cad-imdb")
    assert source.examples == tuple(
        p.original for p in read_pairs(DataSpec(name="cad-imdb"), SENTIMENT).pairs
    )
    for name, task in (("cad-imdb", SENTIMENT), ("cad-snli", NLI), ("imdb-contrast", SENTIMENT)):
        small, odd, large = (load(name, task, "test", sample=n) for n in (100, 101, 200))
        assert (len(small.examples), len(small.pair_ids)) == (100, 50)
        assert small.examples == odd.examples
        assert set(small.pair_ids) < set(large.pair_ids)


@pytest.mark.parametrize("layout", ["one row", "two rows"])
def test_max_words_keeps_or_drops_a_pair_whole(tmp_path, layout):
    long_edit = ("Good<br /><br />enough", "Positive", "Not good enough for any of us", "Negative")
    pairs = [PAIRS[0], long_edit, PAIRS[1]]
    if layout == "one row":
        content = as_csv(pairs, ("text", "label", "counterfactual", "counterfactual_label"))
    else:
        rows = [(*half, number) for number, pair in enumerate(pairs) for half in (pair[:2], pair[2:])]
        content = as_csv(rows, ("text", "label", "pair_id"))
    path = save(tmp_path, "pairs.csv", content)
    target = load(path, default_split="test", max_words=6)
    assert rows_of(target) == [A, B, C, D] and len(target.pair_ids) == 2
    assert "`max_words` keeps 4 of 6 rows." in target.metadata["notes"]
    assert set(target.examples) < set(load(path, default_split="test").examples)
    assert rows_of(load(path, max_words=6)) == [A, C]
    assert rows_of(load(path, max_words=5, sample=1)) == [A]
    assert flat(read_pairs(DataSpec(name=str(path), max_words=6), SENTIMENT).pairs) == PAIRS
    with pytest.raises(UserError, match="`max_words: 4` leaves none of the pairs"):
        read_pairs(DataSpec(name=str(path), max_words=4), SENTIMENT)


def test_max_words_counts_all_fields_and_no_break_tags(tmp_path):
    rows = [("a b<br /><br />c", "d", "neutral"), ("a b c", "d e", "entailment"), ("a", "b", "contradiction")]
    path = save(tmp_path, "nli.csv", as_csv(rows, ("premise", "hypothesis", "label")))
    assert rows_of(load(path, NLI, max_words=4)) == rows[::2]


def test_each_edit_of_imdb_contrast_stands_beside_its_original(real_data):
    target = load("imdb-contrast", default_split="test")
    assert [edit for _, edit in target.pair_ids] == [f"imdb-contrast-test-{row}" for row in range(488)]
    for pair in target.pairs:
        before, after = set(pair.original.text.split()), set(pair.counterfactual.text.split())
        assert len(before & after) / len(before | after) > 0.4  # Two other reviews share about 0.15.
        assert pair.original.label != pair.counterfactual.label
    edits = load("imdb-contrast", default_split="test", halves="edits")
    assert edits.examples == tuple(pair.counterfactual for pair in target.pairs)


def tsv_rows(path):
    with path.open(encoding="utf-8", newline="") as lines:
        return [tuple(row) for row in csv.reader(lines, delimiter="\t")][1:]


def test_cad_imdb(real_data):
    rows = tsv_rows(real_data / "cad-imdb/train_paired.tsv")
    expected = [(a[1], a[0], b[1], b[0]) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    assert len(expected) == 1707
    assert flat(read_pairs(DataSpec(name="cad-imdb"), SENTIMENT).pairs) == expected
    assert (
        flat(read_pairs(DataSpec(name=str(real_data / "cad-imdb/train_paired.tsv")), SENTIMENT).pairs)
        == expected
    )
    assert len(read_pairs(DataSpec(name="cad-imdb", split="validation", sample=10), SENTIMENT).pairs) == 10


def test_cad_snli_has_one_revision_for_each_original_in_equal_shares(real_data):
    originals, premises, hypotheses = (
        tsv_rows(real_data / "cad-snli" / part / "train.tsv")
        for part in ("original", "revised_premise", "revised_hypothesis")
    )
    pairs = flat(read_pairs(DataSpec(name="cad-snli"), NLI).pairs)
    assert [pair[:3] for pair in pairs] == originals
    kinds = Counter()
    for row, pair in enumerate(pairs):
        in_premise = pair[3:] in premises[2 * row : 2 * row + 2]
        assert in_premise or pair[3:] in hypotheses[2 * row : 2 * row + 2]
        assert pair[2] != pair[5]
        kinds[pair[2], pair[5], in_premise] += 1
    assert len(kinds) == 12
    assert max(kinds.values()) - min(kinds.values()) <= 5
