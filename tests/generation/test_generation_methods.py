import importlib
import re
import sys
from pathlib import Path

import pytest
from scripted_editor import (
    LOADS,
    OUTAGE,
    REQUESTS,
    SCORED,
    Bench,
    content,
    editor,
    reviews,
    swapped,
    write_rows,
)
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import UserError, load_job
from contrast_icl.cli.main import app
from contrast_icl.generation.methods.registry import METHODS, method_class
from contrast_icl.jobs.dependencies import dependencies_of
from contrast_icl.jobs.stages import generate
from contrast_icl.jobs.stages.banks.resolving import resolve_bank

PAGE = Path(__file__).parents[2] / "docs" / "counterfactuals.md"
SWAP = "own_methods:WordSwap"


@pytest.fixture
def bench(tmp_path):
    yield Bench(tmp_path)
    OUTAGE.clear()


def computed(bench):
    return bench.output_json["stages"]["generate"]["rows_computed"]


def test_the_method_in_the_docs_runs_in_a_job_and_an_edit_to_it_computes_again(tmp_path, monkeypatch):
    module = tmp_path / "code" / "my_methods.py"
    module.parent.mkdir()
    module.write_text(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1])
    monkeypatch.syspath_prepend(module.parent)
    ending = {"few": "To {target} in {words} words, text: {text}. Generate it, label {label}"}
    bank = {"method": "my_methods:FewWords", "model": editor(), "options": {"words": 2}, "templates": ending}
    job = {"sources": write_rows(tmp_path / "reviews.csv", reviews(4)), "counterfactuals": {"cd": bank}}

    def run():
        REQUESTS.clear()
        return contrast_icl.run(job, tmp_path / "out", until="generate", local=True, quiet=True)

    frame = run().counterfactuals("cd")
    assert list(frame.counterfactual) == list(map(swapped, frame.text)) and set(frame.status) == {"accepted"}
    assert content(REQUESTS[0]).startswith("To Positive in 2 words, text: Review 0")
    run()
    assert REQUESTS == []
    module.write_text(module.read_text() + "# Edited.\n")
    importlib.reload(sys.modules["my_methods"])
    run()
    assert len(REQUESTS) == 4
    staged = dependencies_of(load_job(job)).stage_code(tmp_path / "staged")
    assert "my_methods.py" in [path.name for path in staged]

    module.unlink()
    del sys.modules["my_methods"]
    arguments = ["export", str(tmp_path / "out"), "--to", str(tmp_path / "pairs")]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    card = (tmp_path / "pairs" / "README.md").read_text()
    assert "`my_methods:FewWords`" in card and "words: 2" in card


def test_a_users_method_gets_the_checks_the_judge_and_retries(bench):
    texts = ["A long film, and it was good", "A LATE film, and it was good", "SILENT good", "good", "Fine"]
    rows = [*((text, "Positive") for text in texts), ("A long film that is so very dull", "Negative")]
    swaps = {"good": "bad", "dull": "bad"}
    frame = bench.run(rows, method=SWAP, options={"swaps": swaps})
    assert list(frame.reason.fillna("")) == ["", "", "empty", "too_distant", "unchanged", "judge_disagrees"]
    assert list(frame.tries) == [1, 2, 3, 3, 3, 3]
    bench.run(rows, method=SWAP, options={"swaps": swaps})
    assert computed(bench) == 0
    assert bench.run(rows, method=SWAP, options={"swaps": {"dull": "good"}}).status[5] == "accepted"


def test_a_judge_is_shown_every_label_of_nli(bench):
    rows = [("A dog runs.", "It moves.", "entailment"), ("A dog runs.", "It sleeps.", "contradiction")]
    context = bench.context(rows, {"cd": {"model": editor()}}, ("premise", "hypothesis", "label"), task="nli")
    demos = resolve_bank(context, "cd").judge.demos
    assert [demo.label[0] for demo in demos] == list("enccne")
    assert demos[0].fields == ("A boy kicks a ball in a park.", "A boy is outdoors.")


def test_a_judge_is_shown_the_worked_examples_that_tell_the_labels_apart(bench):
    task = {"template": "Sentence: {text}\nMood: {label}", "labels": ["sad", "glad"]}
    examples = [{"sad": "It is Monday.", "glad": "It is Monday."}, {"sad": "We lost.", "glad": "We won."}]
    rows = [("A good day in the park", "glad"), ("A bad day in the park", "sad")]
    bench.run(rows, job={"task": task}, method="rationale", examples=examples)
    shown = "\n\nSentence: We lost.\nMood: sad\n\nSentence: We won.\nMood: glad\n\nSentence: A "
    assert SCORED and all(shown in request.prompt and "Monday" not in request.prompt for request in SCORED)


def test_plan_uses_the_methods_estimate(bench):
    context = bench.context(reviews(4), {"cd": {"method": SWAP, "model": editor(), "judge": "none"}})
    (entry,) = generate.pending(context)
    assert (entry["requests"], entry["tokens"], entry["tokens_generated"]) == (0, 28, 28)


@pytest.mark.parametrize("method", [*METHODS, SWAP])
def test_raising_a_version_computes_again(bench, monkeypatch, method):
    bench.run(reviews(4), method=method)
    bench.run(reviews(4), method=method)
    assert computed(bench) == 0
    monkeypatch.setattr(method_class(method), "version", method_class(method).version + 1)
    bench.run(reviews(4), method=method)
    assert computed(bench) == 4


@pytest.mark.parametrize(
    ("bank", "message"),
    [
        ({"method": "span"}, "cd.method: .*Did you mean 'spans'"),
        ({"method": "absent:Method"}, "Cannot import 'absent:Method'"),
        ({"method": "scripted_editor:Editor"}, "subclass of GenerationMethod"),
        ({"method": "own_methods:Unfinished"}, r"lacks write\(\)"),
        ({"method": "own_methods:OtherArguments"}, r"must define write\(self, edits, models\)"),
        ({"method": "own_methods:PlainOptions"}, "subclass of MethodOptions"),
        ({"method": SWAP, "options": {"swap": {}}}, "Did you mean 'swaps'"),
        ({"method": SWAP, "options": {"swaps": 1}}, "cd: options.swaps: Input should be"),
        ({"method": SWAP, "guide": "g"}, "is for `method: sentences` or `method: spans`"),
        ({"options": {"swaps": {}}}, "method rationale has no option .swaps.. It takes: passage_words"),
        ({"method": "sentences", "repairs": 1}, "cd.repairs: unknown key.*put it under `options`"),
        (
            {
                "method": "sentences",
                "examples": [{"Negative": "Cold", "bland soup.": None, "Positive": "Hot"}],
            },
            "bland soup.: has no value.*a comma in quotes",
        ),
        ({"templates": {"promt": "{text}"}}, "Did you mean 'prompt'"),
    ],
)
def test_a_wrong_method_is_refused_with_the_job_file(bank, message):
    with pytest.raises(UserError, match=message):
        load_job({"sources": "imdb", "counterfactuals": {"cd": {"model": "m"} | bank}})


def test_a_wrong_return_value_is_named(bench):
    with pytest.raises(UserError, match=r"must return a list with an Attempt\(text\)"):
        bench.run(reviews(2), method="own_methods:ReturnsTexts")


def test_a_failing_request_is_asked_four_times_with_one_load(bench):
    OUTAGE.add("Review 0")
    assert bench.run(reviews(2), method="prompt").reason[0] == "server_error"
    assert sum("Review 0" in content(request) for request in REQUESTS) == 4 and LOADS == ["editor"]
