import math
import re
import shutil
from collections import Counter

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
from small_jobs import without_figures  # noqa: F401

import contrast_icl
from contrast_icl.core.errors import JobFailed, UserError
from contrast_icl.generation.attempts import assignments_for
from contrast_icl.generation.methods.registry import METHODS
from contrast_icl.generation.spec import BankSpec
from contrast_icl.jobs.config.jobfile import load_job
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.jobs.stages import generate
from contrast_icl.storage import legacy

pytestmark = pytest.mark.heavy

PAIR_COLUMNS = ("text", "label", "counterfactual")


@pytest.fixture
def bench(tmp_path):
    yield Bench(tmp_path)
    OUTAGE.clear()


def marked(*words):
    return [(f"This {word} review is of a long film. It was good", "Positive") for word in words]


def human_bank(bench, rows):
    path = write_rows(bench.folder / "pairs.csv", rows, PAIR_COLUMNS)
    return {"method": "human", "data": {"name": path, "text": "text", "counterfactual": "counterfactual"}}


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize("method", ["rationale", "rationale-paper", "prompt", "spans"])
def test_each_method_flips_every_row_with_one_load(bench, method, structured):
    frame = bench.run(reviews(6), method=method, model=editor(structured=structured))
    assert list(frame.counterfactual) == [swapped(text) for text in frame.text]
    assert set(frame.status) == {"accepted"} and all(frame.label != frame.counterfactual_label)
    assert list(frame.distance) == pytest.approx([1 / 10] * 6)
    assert LOADS == ["editor"]
    assert any(request.json_schema for request in REQUESTS) == (
        structured and method in ("rationale-paper", "prompt")
    )
    pair = bench.banks["cd", "reviews"][0]
    assert pair.counterfactual == pair.original.edited([frame.counterfactual[0]], "Positive")


def test_the_papers_wording_is_sent_word_for_word(bench):
    bench.run([("A {label} film.<br />It was good", "Positive"), *reviews(1)], method="rationale-paper")
    text = "A {label} film. It was good"
    assert [content(request).partition("\n\n")[0] for request in REQUESTS[::2]] == [
        f"In the task of sentiment classification, the label of the following text is Positive, "
        f"text: {text}. Explain why this text is Positive label by identifying the rationale, "
        "which refers to the words that caused the label.",
        f"Generate the counterfactual of {text} with its rationale the adjective, you can edit the rationale "
        f"part of {text} to flip the original label Positive. And predict the label for the generated text.",
    ]


def test_every_fault_is_a_named_rejection(bench):
    reasons = {
        "HUGE": "too_long",
        "THINKS": "unclosed_reasoning",
        "RAMBLES": "cut_off",
        "REFUSES": "refusal",
        "COPIES": "unchanged",
        "DOUBTS": "label_not_flipped",
        "STRAYS": "too_distant",
        "MISSES": "judge_disagrees",
        "SILENT": "empty",
    }
    frame = bench.run(marked(*reasons) + reviews(1), method="rationale-paper")
    assert list(frame.reason[:-1]) == list(reasons.values())
    assert list(frame.tries) == [1, *[3] * 8, 1]
    assert [pair.original.text for pair in bench.banks["cd", "reviews"]] == [reviews(1)[0][0]]
    assert bench.summary["reasons"] == dict.fromkeys(reasons.values(), 1)
    assert (bench.summary["yield"], bench.summary["flip_rate"]) == (0.1, None)
    assert bench.summary["by_label"]["Positive"]["accepted"] == 0


def test_a_retry_samples_with_a_new_seed(bench):
    frame = bench.run(marked("WARMS", "COPIES") + reviews(1), method="prompt")
    assert list(frame.tries) == [2, 3, 1] and list(frame.tokens_generated) == [18, 27, 9]
    copies = [request for request in REQUESTS if "COPIES" in content(request)]
    assert [request.temperature for request in copies] == [0, 0.7, 0.7]
    assert len({request.seed for request in copies}) == 3


@pytest.mark.parametrize("method", ["rationale", "spans"])
def test_stored_tries_are_never_generated_again(bench, method):
    first = bench.run(reviews(40), method=method, sample=10)
    assert bench.run(reviews(40), method=method, sample=10).equals(first)
    assert LOADS == [] and bench.output_json["stages"]["generate"]["rows_reused"] == 10

    frame = bench.run(reviews(40), method=method, sample=10, max_distance=0.05, tries=1)
    assert set(frame.reason) == {"too_distant"} and LOADS == []
    frame = bench.run(reviews(40), method=method, sample=10, min_confidence=0.99, tries=1)
    assert set(frame.reason) == {"judge_unsure"} and LOADS == []
    frame = bench.run(reviews(40), method=method, sample=10, judge=editor("biased", lean=5), tries=1)
    assert Counter(frame.status) == {"accepted": 5, "rejected": 5} and LOADS == ["biased"]

    bench.run(reviews(40), method=method, sample=14)
    counts = bench.output_json["stages"]["generate"]
    assert (counts["rows_computed"], counts["rows_reused"]) == (4, 10)


def test_other_decoding_or_templates_generate_anew(bench):
    bench.run(reviews(2), method="prompt")
    bench.run(reviews(2), method="prompt", decoding={"temperature": 0.3, "max_tokens": 77})
    assert {(request.temperature, request.max_tokens) for request in REQUESTS} == {(0.3, 77)}
    bench.run(reviews(2), method="prompt", templates={"prompt": "To {target}, text: {text}. Generate it"})
    assert content(REQUESTS[0]).startswith("To Positive, text: Review 0")


def test_a_second_language_model_judges_in_turns(bench):
    frame = bench.run(marked("MISSES") + reviews(1), method="prompt", judge=editor("judge"), tries=2)
    assert LOADS == ["editor", "judge", "editor"]  # The second try repeats a text that is already judged.
    assert list(frame.status) == ["rejected", "accepted"]
    assert frame.judge_probability[1] == pytest.approx(1 / (1 + math.exp(-3)))


def test_banks_share_a_load_and_their_tries(bench):
    others = {
        "naive": {"method": "prompt", "model": editor()},
        "lax": {"method": "rationale-paper", "model": editor(), "judge": "none"},
    }
    bench.run(reviews(4), others)
    assert LOADS == ["editor"] and len(REQUESTS) == 4 * 2 + 4
    assert len(bench.banks["lax", "reviews"]) == 4


def test_no_judge_scores_nothing(bench):
    frame = bench.run(marked("MISSES") + reviews(1), judge="none")
    assert set(frame.status) == {"accepted"} and SCORED == []


def test_a_server_error_is_no_verdict_on_the_row(bench):
    rows = marked("UNLUCKY") + reviews(3)
    OUTAGE.add("UNLUCKY")
    assert bench.run(rows).reason[0] == "server_error"
    assert generate.stored_banks(bench.last) == {}
    OUTAGE.clear()
    assert set(bench.run(rows).status) == {"accepted"} and len(REQUESTS) == 2
    OUTAGE.add("")
    with pytest.raises(JobFailed, match="failed on every request"):
        bench.run(rows, method="prompt")
    assert not (bench.out / "counterfactuals" / "cd").exists()


def test_a_damaged_shard_is_rebuilt(bench):
    first = bench.run(reviews(4))
    (shard,) = (bench.out / "store" / "tries").rglob("*.parquet")
    shard.write_bytes(shard.read_bytes()[:-9])
    assert bench.run(reviews(4)).equals(first) and len(REQUESTS) == 8
    assert not list((bench.out / "store").glob("pending/*"))


def test_repeated_texts_each_keep_their_row(bench):
    frame = bench.run(reviews(2) * 3, method="prompt")
    assert frame.id.nunique() == 6 and set(frame.status) == {"accepted"} and len(REQUESTS) == 2


def test_three_labels_take_turns_and_only_one_field_changes(bench):
    labels = ("entailment", "neutral", "contradiction")
    rows = [(f"Cat {i} lies on a mat in the sun.", "The cat sleeps", labels[i % 3]) for i in range(24)]
    job = {"task": "nli", "columns": ("premise", "hypothesis", "label")}
    frame = bench.run(rows, job=job, judge="none")
    assert Counter(zip(frame.label, frame.counterfactual_label, strict=True)) == {
        (old, new): 4 for old in labels for new in labels if old != new
    }
    for row in frame.itertuples():
        assert list(row.counterfactual_fields) == [row.fields[0], f"The cat is {row.counterfactual_label}"]
    bench.run(rows, job=job, judge="none", sample=9)
    assert REQUESTS == []
    other = bench.run(rows, job=job, judge="none", seed=1)
    assert list(other.counterfactual_label) != list(frame.counterfactual_label)


NLI = {"job": {"task": "nli", "columns": ("premise", "hypothesis", "label")}, "judge": "none"}
NLI_LABELS = ("entailment", "neutral", "contradiction")
CATS = [(f"Cat {i} lies on a mat in the sun.", "The cat sleeps", NLI_LABELS[i % 3]) for i in range(30)]


def cats_asked_for():
    return {int(re.findall(r"Cat (\d+)", content(request))[-1]) for request in REQUESTS}


def test_appended_rows_alone_are_edited_and_the_bank_is_that_of_a_fresh_run(bench):
    rows = CATS + CATS[:6]
    bench.run(rows[:20], **NLI)
    grown = bench.run(rows, **NLI)
    assert set(range(20, 30)) <= cats_asked_for() <= {*range(6), *range(20, 30)}  # A copy has its own turn.
    shutil.rmtree(bench.out)
    assert bench.run(rows, **NLI).equals(grown)


def test_a_bank_with_the_first_releases_turns_resumes_and_grows(bench, monkeypatch):
    def as_released(chosen, whole, task, seed):
        turns = legacy.edit_turns(whole, 2, seed)
        return [assignments_for(example, task)[turns[example.id]] for example in chosen]

    rows = CATS[:20] + CATS[:6]
    with monkeypatch.context() as patch:
        patch.setattr("contrast_icl.jobs.stages.banks.resolving.assign", as_released)
        released = bench.run(rows, **NLI)
    assert bench.run(rows, **NLI).equals(released) and REQUESTS == []
    grown = bench.run(rows + CATS[20:], **NLI)
    assert cats_asked_for() - set(range(6)) == set(range(20, 30))
    assert grown[6:20].equals(released[6:20])
    assert bench.run(rows + CATS[20:], **NLI).equals(grown) and REQUESTS == []


def test_human_pairs_are_set_beside_and_measured_by_another_model(bench):
    rows = marked("COPIES") + reviews(5)
    pairs = [(*rows[0], "Wholly bad"), (*rows[1], f"{rows[1][0]}<br />"), (*rows[2], swapped(rows[2][0]))]
    others = {"people": human_bank(bench, [*pairs, ("Elsewhere, good", "Positive", "Elsewhere, bad")])}
    frame = bench.run(rows, others, measure={"judge": editor("gauge", lean=5)})
    assert list(frame.flipped) == [False, True, False, True, False, True]
    assert (bench.summary["flip_rate"], bench.summary["flip_judge"]) == (0.5, "gauge")
    assert list(bench.frame("people").reason.fillna("")) == ["", "unchanged", "", ""]
    beside = bench.summary["beside_human"]
    assert [beside[side][key] for side in ("generated", "human") for key in ("attempted", "flip_rate")] == [
        *(3, 0.3333),
        *(3, 0),
    ]
    frame = bench.run(rows, measure={"judge": editor("gauge", lean=5), "sample": 2})
    assert frame.flipped.count() == bench.summary["flip_rows"] == 2 and LOADS == []
    assert [path.name for path in (bench.out / "counterfactuals").iterdir()] == ["cd"]


def sweep(bench, banks, methods):
    job = {
        "sources": write_rows(bench.folder / "reviews.csv", reviews(6)),
        "targets": write_rows(
            bench.folder / "queries.csv", [("A good one", "Positive"), ("A bad one", "Negative")]
        ),
        "models": editor("scorer"),
        "counterfactuals": {name: {"model": editor(name)} | bank for name, bank in banks.items()},
        "methods": methods,
        "shots": 2,
        "seeds": 0,
    }
    LOADS.clear()
    return job


@pytest.mark.usefixtures("without_figures")
def test_a_bank_that_ends_empty_costs_only_the_cells_that_use_it(bench):
    job = sweep(bench, {"cd": {}, "empty": {"max_distance": 0.01}}, ["random+empty", "random", "random+cd"])
    with pytest.raises(UserError, match=r"(?s)bank empty has 0 accepted pairs.*1 of 3 cells are missing"):
        contrast_icl.run(job, bench.out, local=True, quiet=True)
    output = contrast_icl.load(bench.out)
    assert set(output.results.method) == {"random", "random+cd"}
    assert set(output.counterfactuals("empty").reason) == {"too_distant"}
    plan = contrast_icl.plan(job | {"seeds": [0, 1]}, bench.out)
    assert set(plan.cells.method) == {"random", "random+cd"} and plan["totals"]["prompts_left"] == 4
    assert "bank empty has 0 accepted pairs" in " ".join(str(plan).split())
    with pytest.raises(UserError, match="bank empty has 0 accepted pairs"):
        contrast_icl.plan(job | {"methods": "random+empty"}, bench.out)


@pytest.mark.usefixtures("without_figures")
def test_a_job_with_models_generates_only_the_banks_that_it_uses_or_measures(bench):
    banks = {"cd": {}, "spare": {}, "measured": {"measure": {"judge": editor("scorer")}}}
    job = sweep(bench, banks, ["random", "random+cd"])
    job["counterfactuals"]["hosted"] = {"model": {"name": "m", "engine": "openai", "api_key_env": "NOT_SET"}}
    assert [entry["bank"] for entry in plan_job(load_job(job))["banks"]] == ["cd", "measured"]
    output = contrast_icl.run(job, bench.out, local=True, quiet=True)
    assert set(LOADS) == {"cd", "measured", "scorer"} and set(output.run["banks"]) == {"cd", "measured"}


def test_a_bank_that_an_earlier_release_began_goes_on_in_the_papers_wording(bench, monkeypatch):
    with monkeypatch.context() as released:
        released.setitem(METHODS, "rationale", METHODS["rationale-paper"])
        bench.run(reviews(2), method="rationale")
    for method in ("rationale-paper", "rationale"):
        assert set(bench.run(reviews(2), method=method).status) == {"accepted"} and REQUESTS == []
    assert set(bench.run(reviews(3), method="rationale").method) == {"rationale@1"}
    assert ["Explain why" in content(request) for request in REQUESTS] == [True, False]


def test_plan_sees_what_is_stored_and_writes_nothing(bench):
    context = bench.context(reviews(8), {"cd": {"method": "rationale-paper", "model": editor()}})
    (entry,) = generate.pending(context)
    assert (entry["rows"], entry["rows_done"], entry["requests"]) == (8, 0, 24)
    assert generate.stored_banks(context) == {} and not bench.out.exists() and LOADS == []
    bench.run(reviews(8), method="rationale-paper")
    assert generate.stored_banks(bench.last) == bench.banks
    assert generate.pending(bench.last)[0] | {"rows_done": 8, "tokens": 0} == generate.pending(bench.last)[0]


def test_a_bank_that_is_not_asked_for_stays_only_while_current(bench):
    measured = {"method": "rationale", "model": editor(), "measure": {"judge": editor("gauge")}}
    first = bench.run(reviews(4), **measured)
    context = bench.context(reviews(4), {"cd": measured})
    assert generate.generate(context, []) == {} and bench.frame().equals(first)
    assert context.record.metadata["banks"]["cd"] == bench.summary
    generate.generate(bench.context(reviews(6), {"cd": measured}), [])
    assert not (bench.out / "counterfactuals" / "cd").exists() and LOADS == []


@pytest.mark.parametrize(
    ("name", "bank", "message"),
    [
        ("cd", {"model": editor(), "measure": {"judge": editor()}}, "flatter"),
        ("cd", {"model": editor(), "judge_labels": {"a": "Positive"}}, "no classifier"),
        ("cd", {"method": "spans", "model": editor(), "guide": editor("other")}, "must be a classifier"),
        (
            "cd",
            {"method": "spans", "model": editor(), "examples": [{"Good": "a", "Bad": "b"}]},
            "task's labels",
        ),
    ],
)
def test_mistakes_are_refused_before_a_load(bench, name, bank, message):
    with pytest.raises((UserError, ValueError), match=message):
        generate.check(bench.context(reviews(2), {name: bank}))
    assert LOADS == []


def test_a_bank_of_an_unknown_source_is_refused_with_its_job():
    bank = {"method": "human", "data": "cad-imdb", "source": "review"}
    with pytest.raises(UserError, match="Did you mean 'reviews'"):
        load_job({"sources": {"name": "imdb", "alias": "reviews"}, "counterfactuals": {"cd": bank}})


@pytest.mark.parametrize(
    ("bank", "message"),
    [
        ({}, "needs `model`"),
        ({"method": "human"}, "needs `data`"),
        ({"method": "human", "data": "x", "judge": "m"}, "Remove `judge`"),
        ({"model": "m", "data": "x"}, "is for `method: human`"),
        ({"model": "m", "guide": "g"}, "is for `method: sentences` or `method: spans`"),
        ({"model": "m", "templates": {"prompt": "Flip it"}}, "must hold {text}"),
        ({"model": "m", "templates": {"prompt": "{text} {rationale}"}}, "no marker {rationale}"),
    ],
)
def test_a_contradictory_entry_is_refused(bank, message):
    with pytest.raises(ValueError, match=message):
        BankSpec.model_validate(bank)


@pytest.mark.parametrize("judge", [None, "none", False, "some/classifier"])
def test_an_entry_survives_json(judge):
    spec = BankSpec.model_validate({"model": "m", "judge": judge})
    assert BankSpec.model_validate(spec.model_dump(mode="json")) == spec
    assert (spec.judge_model and spec.judge_model.name) == {None: "m", "some/classifier": judge}.get(judge)
