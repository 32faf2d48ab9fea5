"""Whatever we write reads back unchanged, and stays text in a spreadsheet."""

import csv
import io
import random
import re

import pandas as pd
import pytest
from data_files import NLI, SENTIMENT, as_csv, load, notes_of, rows_of, save
from made_up_output import grid, write_output

from contrast_icl.analysis.blind_sheet import blank_sheet, instruction_id, read_marks
from contrast_icl.core.records import Example
from contrast_icl.data import read_pairs
from contrast_icl.data.spec import DataSpec
from contrast_icl.generation.attempts import Attempt
from contrast_icl.generation.outcomes import Outcome, bank_table
from contrast_icl.jobs.export import export_bank
from contrast_icl.outputs.output import Output
from contrast_icl.reporting.results import write_results
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.spreadsheet import to_csv, unescape
from contrast_icl.storage.store import to_parquet
from contrast_icl.tasks.task import Task

PIECES = [
    *"'''=+-@ \t\r\n\",;|\\\0\x85\u2028\ufeffé😀",
    *("\r\n", "'@user", "'tis", "NA", "007", "1.10", "null", "```", "good film", ",Positive\n", "id,correct"),
]
SIGNS = Task.model_validate({"template": "{text} {label}", "labels": ["-", "+", "=ok"]})
REPLIES = Task.model_validate(
    {"fields": ["source", "reply"], "template": "{source} {reply} {label}", "labels": ["agrees", "objects"]}
)
REASONS = Task.model_validate(
    {"fields": ["status"], "template": "{status} {label}", "labels": ["up", "down"]}
)
# As the first release exported it.
RELEASED = (
    "source,id,text,label,rationale,counterfactual,counterfactual_label,distance,words,tries,"
    "tokens_generated,predicted_label,judge_label,judge_probability,flipped,perplexity,original_perplexity\r\n"
    "a,a-0,'@user good film,Positive,good,'@user bad film,Negative,0.3,3,1,9,,,,,,\r\n"
    "a,a-1,'tis a bad film,Negative,bad,'- a good film,Positive,0.5,4,1,9,,,,True,,\r\n"
)


def awkward(rng):
    while not (text := "".join(rng.choices(PIECES, k=rng.randint(1, 6)))).strip():
        pass
    return text


def cells_of(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def assert_no_formula(content):
    cells = [cell for row in cells_of(content) for cell in row]
    assert not [c for c in cells if c.lstrip(" ").startswith(tuple("=+-@\t\r")) and not is_float(c)]


def is_float(cell):
    return bool(re.fullmatch(r"-[0-9.]+(e-[0-9]+)?", cell))


def outcomes_of(rng, task):
    """Makes a bank's rows. The first is accepted."""
    outcomes = []
    for row in range(rng.choice([1, 2, 12])):
        label, target = rng.sample(task.labels, 2)
        original = Example(f"a-{row}", tuple(awkward(rng) for _ in task.fields), label)
        edited = (*original.fields[:-1], awkward(rng))
        reason = rng.choice([None, None, "judge"]) if row else None
        last = Attempt(rationale=awkward(rng), reply=awkward(rng))
        outcomes.append(Outcome(original, 3, target, edited, reason, last, flipped=rng.choice([None, True])))
    return outcomes


def output_with_bank(path, task, outcomes):
    folder = Folder.at(path)
    folder.write("counterfactuals/cd/a.parquet", to_parquet(bank_table("a", outcomes, len(task.fields))))
    measures = (
        "attempted accepted yield distance only_adds flip_rate flip_rows perplexity original_perplexity"
    )
    summary = dict.fromkeys(f"{measures} model guide judge flip_judge perplexity_model".split())
    job = {
        "task": task.model_dump(mode="json"),
        "sources": [{"name": "a"}],
        "counterfactuals": {"cd": {"method": "prompt", "data": None}},
    }
    folder.write_json(
        "run.json", {"format": 2, "job": job, "versions": {}, "banks": {"cd": summary | {"reasons": {}}}}
    )
    return Output(path)


def pairs_in(path, task=SENTIMENT):
    pairs = read_pairs(DataSpec(name=str(path)), task).pairs
    return [
        (p.original.fields, p.original.label, p.counterfactual.fields, p.counterfactual.label) for p in pairs
    ]


@pytest.mark.heavy
@pytest.mark.parametrize(("form", "seeds"), [("csv", 100), ("jsonl", 30), ("dataset", 5)])
def test_an_export_reads_back_as_pairs_and_as_data(tmp_path, form, seeds):
    for seed in range(seeds):
        rng = random.Random(seed)
        task = (SENTIMENT, NLI, SIGNS, REPLIES, REASONS)[seed % 5]
        outcomes = outcomes_of(rng, task)
        accepted = [o for o in outcomes if not o.reason]
        rejected = seed % 2 == 1
        output = output_with_bank(tmp_path / str(seed), task, outcomes)
        path = export_bank(output, None, None, form, rejected=rejected, force=False).location
        assert pairs_in(path, task) == [
            (o.original.fields, o.original.label, o.edited, o.target) for o in accepted
        ], seed
        written = outcomes if rejected else accepted
        assert rows_of(load(path, task)) == [(*o.original.fields, o.original.label) for o in written], seed
        if form == "csv":
            assert_no_formula(output.folder.read("exports/cd.csv"))


@pytest.mark.heavy
def test_a_folder_that_is_exported_again_gives_the_new_rows(tmp_path):
    for seed in (1, 2):
        outcomes = outcomes_of(random.Random(seed), SENTIMENT)[:1]
        output = output_with_bank(tmp_path / "out", SENTIMENT, outcomes)
        path = export_bank(output, None, None, "dataset", rejected=False, force=False).location
        assert load(path).examples[0].fields == outcomes[0].original.fields


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_an_export_of_the_first_release_reads_back_even_from_a_spreadsheet(tmp_path, delimiter, encoding):
    path = save(tmp_path, "cd.csv", RELEASED.replace(",", delimiter).encode(encoding))
    assert pairs_in(path) == [
        (("@user good film",), "Positive", ("@user bad film",), "Negative"),
        (("'tis a bad film",), "Negative", ("- a good film",), "Positive"),
    ]
    data = load(path)
    assert rows_of(data) == [("@user good film", "Positive"), ("'tis a bad film", "Negative")]
    assert not notes_of(data)


def test_a_users_own_file_keeps_its_apostrophes_and_may_have_a_flag_with_gaps(tmp_path):
    rows = [("'@user good film", "Positive", "'=bad film", ""), ("'tis bad", "Negative", "'tis good", "yes")]
    path = save(tmp_path, "mine.csv", as_csv(rows, ("text", "label", "counterfactual", "flipped")))
    assert rows_of(load(path)) == [row[:2] for row in rows]
    assert [edit for _, _, (edit,), _ in pairs_in(path)] == ["'=bad film", "'tis good"]


def test_every_cell_and_heading_of_a_csv_reads_back():
    rng = random.Random(0)
    columns = list(dict.fromkeys(awkward(rng) for _ in range(50)))
    rows = [[awkward(rng) for _ in columns] for _ in range(50)]
    content = to_csv(columns, [dict(zip(columns, row, strict=True)) for row in rows])
    assert [list(map(unescape, row)) for row in cells_of(content)] == [columns, *rows]
    assert_no_formula(content)


@pytest.mark.heavy
def test_results_and_summary_spell_names_as_the_predictions_do(tmp_path):
    rng = random.Random(0)
    models = sorted({"@org/model", "'@org/model", "NA", "1.10", *(awkward(rng) for _ in range(12))})
    models = [name for name in models if "\0" not in name]
    output = write_output(tmp_path, grid(models, ["-a"], ["=b"], ["kate"]), n=14)
    write_results(output)
    results = output.results
    assert list(results.model) == models
    assert set(results.source) == {"-a"} and set(results.target) == {"=b"}
    stored = pd.DataFrame(output.folder.read_json("store/results.json")["rows"]).select_dtypes("float")
    pd.testing.assert_frame_equal(results[stored.columns], stored, check_exact=True)
    header, *rows = cells_of(output.folder.read("summary.csv"))
    assert {unescape(row[header.index("model")]) for row in rows} == set(models)
    for name in ("results.csv", "summary.csv"):
        assert_no_formula(output.folder.read(name))


@pytest.mark.parametrize("seed", range(10))
def test_the_blind_sheet_gives_back_every_mark(seed):
    rng = random.Random(seed)
    marks = {awkward(rng): rng.random() < 0.5 for _ in range(20)} | {"long " * 30_000: True}
    content = blank_sheet(marks, awkward(rng))
    assert_no_formula(content.replace(b"long " * 30_000, b"long"))
    assert read_marks(content, "sheet.csv") == {}
    for text, mark in marks.items():
        row = to_csv([instruction_id(text), text], []).removesuffix(b"\r\n") + b","
        content = content.replace(row, row + (b"yes" if mark else b"no"))
    assert read_marks(content, "sheet.csv") == {instruction_id(text): mark for text, mark in marks.items()}
