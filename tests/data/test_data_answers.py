"""Multiple-choice and free-form files. The rows are model-written, in the layouts of well-known data sets."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import as_csv, load, notes_of, save
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from contrast_icl.cli.main import app
from contrast_icl.core.errors import UserError
from contrast_icl.core.records import (
    Example,
    examples_from_table,
    examples_to_table,
    hash_examples,
    option_index,
    option_letter,
)
from contrast_icl.data.answers.nested import parse_cell
from contrast_icl.tasks.task import Task

KEYS = {"fields": ["question"], "template": "Q: {question}\nA: {label}"}
CHOICE = Task(type="multiple-choice", **KEYS)
FREE = Task(type="free-form", **KEYS)
QUIZ = [
    ("Which is a fruit?", ["stone", "pear, ripe", 'a "nail"'], 1),
    ("What is 1 + 1?", ["2", "1", "0", "007"], 0),
    ("Où est l'eau?", ["it's (here)", "NA", "café", "None", "in the sea"], 4),
]
EXPECTED = [((question,), tuple(options), "ABCDE"[right]) for question, options, right in QUIZ]


def _arc_keys(options):
    return list("1234" if len(options) == 4 else "ABCDE"[: len(options)])


CHOICE_LAYOUTS = {
    "mmlu": lambda q, o, r: {"question": q, "subject": "misc", "choices": o, "answer": r},
    "hellaswag": lambda q, o, r: {"ind": 4, "ctx_a": "x", "ctx": q, "endings": o, "label": str(r)},
    "arc": lambda q, o, r: {
        "id": "a",
        "question": q,
        "choices": {"text": o, "label": _arc_keys(o)},
        "answerKey": _arc_keys(o)[r],
    },
    "arc original": lambda q, o, r: {
        "question": {
            "stem": q,
            "choices": [{"text": t, "label": k} for t, k in zip(o, _arc_keys(o), strict=True)],
        },
        "answerKey": _arc_keys(o)[r],
    },
    "by text": lambda q, o, r: {"question": q, "options": o, "answer": o[r]},
    "by letter": lambda q, o, r: {"question": q, "options": o, "answer": f"({'abcde'[r]})"},
    "mapping": lambda q, o, r: {
        "question": q,
        "options": dict(zip("ABCDE", [*o, "", ""], strict=False)),
        "answer": "ABCDE"[r],
    },
    "columns": lambda q, o, r: {
        "Question": q,
        **{f"Option {i + 1}": text for i, text in enumerate([*o, "", ""][:5])},
        "Answer": r + 1,
    },
}


def saved(folder, rows, form):
    path = folder / f"rows.{form}"
    if form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:  # As `datasets` and pandas write a CSV file: with numpy's spelling of each list.
        pa.Table.from_pylist(rows).to_pandas().to_csv(path, index=False)
    return path


def choices_of(data):
    return [(example.fields, example.options, example.label) for example in data.examples]


@pytest.mark.parametrize(
    ("layout", "form"),
    [
        (layout, form)
        for layout in CHOICE_LAYOUTS
        for form in ("jsonl", "parquet", "csv")
        if (layout, form) != ("arc original", "csv")
    ],
)
def test_every_layout_of_options_gives_the_same_examples(tmp_path, layout, form):
    path = saved(tmp_path, [CHOICE_LAYOUTS[layout](*row) for row in QUIZ], form)
    assert choices_of(load(path, CHOICE)) == EXPECTED


def test_named_columns_a_file_without_a_header_and_an_empty_option(tmp_path):
    rows = [(question, *[*options, "", ""][:5], "ABCDE"[right]) for question, options, right in QUIZ]
    assert choices_of(load(save(tmp_path, "mmlu.csv", as_csv(rows, None)), CHOICE)) == EXPECTED
    path = save(
        tmp_path,
        "own.csv",
        as_csv([("Why?", "x", "", "z", "third")], ("q", "first", "second", "third", "ok")),
    )
    data = load(path, CHOICE, text="q", label="ok", choices=["first", "second", "third"])
    assert choices_of(data) == [(("Why?",), ("x", "z"), "B")]
    arc = saved(tmp_path, [CHOICE_LAYOUTS["arc"](*row) for row in QUIZ], "parquet")
    assert choices_of(load(arc, CHOICE.model_copy(update={"choices": ("choices.text",)}))) == EXPECTED


def test_a_label_that_is_also_an_options_text_is_read_as_the_column_is(tmp_path):
    rows = [{"question": "1 + 1?", "choices": ["2", "0", "1"], "answer": 0}]
    with pytest.raises(UserError, match="`labels_are: numbers`"):
        load(saved(tmp_path, rows, "jsonl"), CHOICE)
    assert load(tmp_path / "rows.jsonl", CHOICE, labels_are="numbers").examples[0].label == "A"
    assert load(tmp_path / "rows.jsonl", CHOICE, labels=[0, 1, 2]).examples[0].label == "A"
    rows.append({"question": "Sky?", "choices": ["blue", "red"], "answer": 0})
    settled = load(saved(tmp_path, rows, "jsonl"), CHOICE)
    assert ([example.label for example in settled.examples], notes_of(settled)) == (["A", "A"], "")


def test_a_delimiter_at_the_end_of_each_line_is_no_answer(tmp_path):
    choices = load(save(tmp_path, "a.csv", "Why?,x,y,B,\nHow?,v,w,A,\n"), CHOICE)
    assert choices_of(choices) == [(("Why?",), ("x", "y"), "B"), (("How?",), ("v", "w"), "A")]
    answers = load(save(tmp_path, "b.csv", "Who wrote it?,Ada,\nWho read it?,Bob,\n"), FREE, header=0)
    assert [example.label for example in answers.examples] == ["Ada", "Bob"]


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("it\u2019s here", ["its here", "it's here"]),
        ("1914-18", ["1939\u201345", "1914\u201318"]),
        ("2,000", ["2", "2000", "20"]),
        ("0,125", ["125", "0.125"]),
    ],
)
def test_a_label_finds_its_option_whatever_an_editor_made_of_either(tmp_path, label, options):
    path = saved(tmp_path, [{"question": "Which?", "choices": options, "answer": label}], "jsonl")
    assert choices_of(load(path, CHOICE)) == [(("Which?",), tuple(options), "B")]


def test_unusable_rows_are_counted_and_a_label_that_names_no_option_is_refused(tmp_path):
    rows = [
        {"question": "One?", "choices": ["a", "b"], "answer": "B"},
        {"question": "Two?", "choices": ["a"], "answer": "A"},
        {"question": "Three?", "choices": ["x", "y"], "answer": "-1"},
        {"question": "Four?", "choices": ["x", "y", ""], "answer": "C"},
    ]
    skipped = load(saved(tmp_path, rows, "jsonl"), CHOICE).metadata["skipped_rows"]
    assert skipped == {"fewer than two options": [2], "missing label": [3], "the right option is empty": [4]}
    rows[2]["answer"] = "C"
    with pytest.raises(UserError, match=r"names no option \(line 3\): 'C' beside 'x', 'y'"):
        load(saved(tmp_path, rows, "jsonl"), CHOICE)
    with pytest.raises(UserError, match="holds no list of options in line 2"):
        load(save(tmp_path, "joined.csv", "question,choices,answer\nWhy?,a|b,A\n"), CHOICE)


@given(st.lists(st.text(st.characters(exclude_categories=("Cs",), exclude_characters="\0")), max_size=6))
def test_a_list_reads_the_same_in_any_spelling(texts):
    array = np.array(texts, dtype=object)
    for cell in (json.dumps(texts), str(texts), str(array)):
        assert parse_cell(cell) == texts
    assert parse_cell(str({"text": np.array([*texts, "a"], dtype=object)})) == {"text": [*texts, "a"]}


@given(st.text("[]{}'\",\\ a1()"))
def test_any_other_cell_stays_text(cell):
    parsed = parse_cell(cell)
    assert parsed == cell or isinstance(parsed, list | dict)


ANSWERS = [("Who?", ["Ada Lovelace", "Ada"]), ("When?", ["1843"])]
FREE_LAYOUTS = {
    "squad": lambda q, a: {
        "context": "c",
        "question": q,
        "answers": {"text": [*a, a[0]], "answer_start": [3]},
    },
    "triviaqa": lambda q, a: {
        "question": q,
        "answer": {"aliases": a[::-1], "normalized_value": "x", "type": "Entity", "value": a[0]},
    },
    "natural questions": lambda q, a: {"question": q, "answer": a},
}


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("layout", FREE_LAYOUTS)
def test_every_layout_of_answers_gives_the_same_examples(tmp_path, layout, form):
    data = load(saved(tmp_path, [FREE_LAYOUTS[layout](*row) for row in ANSWERS], form), FREE)
    assert [(*e.fields, list(e.answers)) for e in data.examples] == ANSWERS
    assert [example.label for example in data.examples] == ["Ada Lovelace", "1843"]


def test_the_original_files_of_squad_and_triviaqa(tmp_path):
    qas = [{"question": q, "answers": [{"text": text, "answer_start": 0} for text in a]} for q, a in ANSWERS]
    paragraphs = [{"context": "Notes.", "qas": [*qas, {"question": "Why?", "answers": []}]}]
    squad = save(tmp_path, "squad.json", json.dumps({"version": "2", "data": [{"paragraphs": paragraphs}]}))
    task = Task(type="free-form", fields=("context", "question"), template="{context} {question} {label}")
    data = load(squad, task, no_answer=False)
    assert [(e.fields, list(e.answers)) for e in data.examples] == [(("Notes.", q), a) for q, a in ANSWERS]
    assert "1 row (no answer)" in notes_of(data)
    rows = [{"Question": q, "Answer": {"Aliases": a, "Value": a[0]}, "EntityPages": []} for q, a in ANSWERS]
    trivia = save(tmp_path, "trivia.json", json.dumps({"Data": rows, "Domain": "Web"}))
    assert [(*e.fields, list(e.answers)) for e in load(trivia, FREE).examples] == ANSWERS


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_an_answer_that_looks_like_a_list_or_like_nothing_stays_text(tmp_path, form):
    answers = ["[1, 2]", '{"x": 1}', "None", "007", "-1"] + ['["a", "b"]'] * (form != "csv")
    data = load(saved(tmp_path, [{"question": "What?", "answer": text} for text in answers], form), FREE)
    assert [example.answers for example in data.examples] == [(text,) for text in answers]


@pytest.mark.parametrize("cell", ["[\u201cAda\u201d, \u201cBob\u201d]", "['Ada',\xa0'Bob']", "['Ada', 'Bob'"])
def test_a_broken_list_of_answers_is_noted(tmp_path, cell):
    rows = [{"question": "Who?", "answer": answer} for answer in ("['Eve']", "[1, 2]", cell)]
    assert "as one answer, since it is no valid list (line 4)" in notes_of(
        load(saved(tmp_path, rows, "csv"), FREE)
    )


def test_a_stop_string_inside_the_answers_is_refused(tmp_path):
    path = saved(tmp_path, [{"question": "2 + 3?", "answer": "2 + 3 = <<2+3=5>>5\n#### 5"}], "jsonl")
    with pytest.raises(UserError, match="Set the task's `stop`"):
        load(path, FREE)
    task = Task(type="free-form", stop="\n\n", pattern=r"#### (.+)", **KEYS)
    assert task.kind.right_answers(load(path, task).examples[0].answers) == ["5"]


def test_a_sample_does_not_favour_common_answers(tmp_path):
    rows = pd.DataFrame(
        {"question": "Why?", "answer": [f"a{i // 2}" if i < 200 else f"b{i}" for i in range(1000)]}
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    kinds = Counter(example.label[0] for example in load(tmp_path / "rows.csv", FREE, sample=100).examples)
    assert 10 < kinds["a"] < 30


def test_options_and_answers_are_stored_and_hashed():
    plain = Example("a", ("Why?",), "A")
    others = [
        Example("a", ("Why?",), "A", options=("x", "y")),
        Example("a", ("Why?",), "A", answers=("x", "y")),
    ]
    assert [examples_from_table(examples_to_table([one])) for one in others] == [[one] for one in others]
    assert len({hash_examples([one]) for one in (plain, *others)}) == 3
    letters = [option_letter(index) for index in range(800)]
    assert (letters[25:28], list(map(option_index, letters))) == (["Z", "AA", "AB"], list(range(800)))


def test_the_preview_shows_options_and_how_labels_were_read(tmp_path):
    path = saved(tmp_path, [CHOICE_LAYOUTS["mmlu"](*row) for row in QUIZ], "parquet")
    keys = {
        "task": {"type": "multiple-choice", **KEYS},
        "sources": str(path),
        "targets": str(path),
        "models": "m",
    }
    printed = CliRunner().invoke(
        app, ["data", str(path), "--task", str(save(tmp_path, "job.yaml", json.dumps(keys)))]
    )
    for line in ("Labels are    numbers from 0", "Options       3 to 5 a row", "    B. pear, ripe"):
        assert line in printed.output.splitlines()


@pytest.mark.parametrize("stem", ["opt", "Opt ", "ans", "option_"])
def test_a_series_of_options_is_found_under_a_short_name(tmp_path, stem):
    path = tmp_path / "quiz.csv"
    path.write_text(f"question,{stem}1,{stem}2,correct\nWhich is wet?,sand,water,water\n")
    (example,) = load(path, task=CHOICE).examples
    assert (example.options, example.label) == (("sand", "water"), "B")


def test_a_missing_column_is_asked_for_with_the_place_of_its_key(tmp_path):
    path = tmp_path / "capitals.csv"
    path.write_text("question,region,capital\nItaly,Europe,Rome\n")
    with pytest.raises(UserError, match=r"\{name: .*capitals.csv, label: COLUMN\}"):
        load(path, task=FREE)
    assert load(path, task=FREE, label="capital").examples[0].label == "Rome"
