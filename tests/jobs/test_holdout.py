from collections import Counter
from dataclasses import replace

import pytest
from data_files import as_csv, save
from hypothesis import given
from hypothesis import strategies as st
from small_jobs import SCRIPTED

import contrast_icl
from contrast_icl import Example, Pair, UserError
from contrast_icl.core.records import Dataset
from contrast_icl.jobs.classifier.saved import read_classifier
from contrast_icl.jobs.export import export_bank, write_review
from contrast_icl.jobs.run import holdout

pytestmark = pytest.mark.usefixtures("without_figures")
ROWS = [(f"review number {n}", "Positive" if n % 4 else "Negative") for n in range(40)]


def split_source(source, share):
    return holdout.split_source(source, share, contrast_icl.Task.model_validate("sentiment").kind)


def dataset(rows):
    return Dataset("d", tuple(Example(f"d-{i}", (text,), label) for i, (text, label) in enumerate(rows)))


def run(folder, rows=ROWS, **keys):
    job = {"sources": str(save(folder, "mine.csv", as_csv(rows))), "models": SCRIPTED, "holdout": 0.3} | keys
    return contrast_icl.run(job, folder / "out", local=True, quiet=True)


def test_each_label_gives_its_share_whatever_the_order_of_the_rows():
    _, held = split_source(dataset(ROWS), 0.3)
    assert Counter(example.label for example in held.examples) == {"Positive": 9, "Negative": 3}
    _, again = split_source(dataset(ROWS[::-1]), 0.3)
    assert {e.text for e in again.examples} == {e.text for e in held.examples}


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["{}", " {}!", "{}."]), st.sampled_from("AB"))))
def test_every_row_is_on_one_side_with_its_duplicates(copies):
    rows = [(f"Text {n}", "AB"[n % 2]) for n in range(20, 60)]
    source = dataset(rows + [(form.format(f"text {n}"), label) for n, form, label in copies])
    kept, held = split_source(source, 0.25)
    assert sorted(kept.examples + held.examples, key=source.examples.index) == list(source.examples)
    assert not {e.text.lower().strip(" !.") for e in kept.examples} & {
        e.text.lower().strip(" !.") for e in held.examples
    }
    assert len(held.examples) == pytest.approx(len(source.examples) / 4, abs=2)


def test_the_halves_of_a_pair_stay_together():
    source = dataset([(f"{word} {n}", word) for n in range(20) for word in ("good", "bad")])
    _, held = split_source(
        replace(source, pairs=tuple(map(Pair, source.examples[::2], source.examples[1::2]))), 0.3
    )
    assert list(Counter(e.text.split()[1] for e in held.examples).values()) == [2] * 6


def test_a_job_scores_the_holdout_and_shows_none_of_it_even_through_a_bank(tmp_path):
    edits = [(text, label, f"not so: {text}") for text, label in ROWS]
    bank = {
        "method": "human",
        "data": str(save(tmp_path, "p.csv", as_csv(edits, ("text", "label", "edited")))),
    }
    output = run(tmp_path, methods=["bm25", "bm25+h"], shots=28, counterfactuals={"h": bank})
    assert set(output.results.target) == {"mine-holdout"} and set(output.results.n) == {12}
    held = {ROWS[int(name.split("-")[1])][0] for name in output.predictions.example_id}
    shown = {demo["text"] for cell in output.cells for row in output.prompts(cell) for demo in row["demos"]}
    assert {text.removeprefix("not so: ") for text in shown} == {text for text, _ in ROWS} - held
    assert output.run["data"]["sources"]["mine"]["rows"] == 28
    assert run(tmp_path, methods="bm25", shots=28).run["stages"]["evaluate"]["rows_computed"] == 0


@pytest.mark.parametrize("method", ["imported", "human"])
def test_export_and_review_give_a_whole_bank_and_its_classifier_has_no_held_out_text(tmp_path, method):
    edits = [(text, label, f"not so: {text}") for text, label in ROWS]
    data = str(save(tmp_path, "p.csv", as_csv(edits, ("text", "label", "counterfactual"))))
    banks = {"b": {"method": method, "data": data}, "few": {"method": method, "data": data, "sample": 20}}
    output = run(tmp_path, methods=["bm25+b", "bm25+few"], shots=40, counterfactuals=banks)
    assert export_bank(output, "b", None, "csv", rejected=False, force=False).rows == 40
    assert write_review(output, "b", None, force=False).rows == 40
    held = {example.text for example in output.examples("mine-holdout").values()}
    assert len(few := set(output.counterfactuals("few").text)) == 20 and not few & held
    contrast_icl.choose(output, method="bm25+b").save(tmp_path / "a.json")
    saved = read_classifier(tmp_path / "a.json")
    assert {pair.original.text for pair in saved.pool} == {text for text, _ in ROWS} - held


def test_an_output_knows_the_pairs_of_a_target_and_no_prompt_shows_a_twin(tmp_path):
    edits = [(text, label, f"{row} is otherwise") for row, (text, label) in enumerate(ROWS[:3])]
    pairs = str(save(tmp_path, "p.csv", as_csv(edits, ("text", "label", "counterfactual"))))
    output = run(tmp_path, holdout=None, targets=pairs, methods="bm25", shots=39)
    assert output.pair_ids("p") == [(f"p-{row}", f"p-{row}-edit") for row in range(3)]
    (cell,) = output.cells
    for row in output.prompts(cell):
        original = ROWS[int(row["example_id"].split("-")[1])][0]
        assert original not in [demo["text"] for demo in row["demos"]]
    assert run(tmp_path, methods="bm25").pair_ids("mine-holdout") == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"holdout": 30}, "holdout: should be less than 1"),
        ({"holdout": 0.001}, "would take none of the 40 rows"),
        ({"holdout": 0.999}, "would take all of the 40 rows"),
        ({"models": []}, "Add `models`"),
        (
            {"targets": {"name": "sst2", "alias": "mine-holdout"}},
            "'mine-holdout' is also the name of a holdout",
        ),
        ({"rows": [("same", "Positive"), ("Same!", "Negative")] * 5}, "duplicates stay together"),
    ],
)
def test_a_holdout_that_cannot_be_is_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, **keys)
    assert not (tmp_path / "out").exists()
