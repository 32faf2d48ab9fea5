"""The `variants` and `orders` axes, from a job to its stored prompts."""

import json

import pytest
from rich.console import Console
from small_jobs import SCRIPTED, job, run, without_figures  # noqa: F401
from tiny_models import plain_logprob, save_tiny
from transformers import AutoTokenizer
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import UserError
from contrast_icl.cli.main import app
from contrast_icl.jobs.checks.verify import VerifyOptions, verify
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.jobs.plan.terminal import print_plan
from contrast_icl.outputs.output import Output

pytestmark = pytest.mark.usefixtures("without_figures")

CHANNEL = {"scoring": "channel", "template": "It was {label}: {text}", "words": ["bad", "lovely"]}
VARIANTS = {
    "paper": {},
    "review": {
        "template": "R: {text}\nO: {label}",
        "words": ["bad", "good"],
        "instruction": "Rate.",
        "separator": "\n#\n",
    },
    "noisy": {"label_noise": 0.5},
    "message": {"chat": True},
    "turns": {"chat": "turns", "instruction": "Rate.", "label_noise": 0.5},
    "channel": CHANNEL,
    "channel-turns": CHANNEL | {"chat": "turns"},
}
TEXTS = {
    "a.csv": 'text,label\nA joy.,Positive\nDull {text}.,Negative\nWarm.,Positive\n"Cold, flat.",Negative\n',
    "b.csv": "text,label\nCafé fun.,Positive\nA mess.,Negative\n",
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A real forward pass of a small network, under every kind of variant."""
    folder = tmp_path_factory.mktemp("variants")
    network = save_tiny(folder / "model", "llama")
    for name, text in TEXTS.items():
        (folder / name).write_text(text, encoding="utf-8")
    keys = {
        "sources": str(folder / "a.csv"),
        "targets": str(folder / "b.csv"),
        "models": {"name": str(folder / "model"), "engine": "transformers", "gpus": 0},
        "shots": [0, 4],
        "variants": VARIANTS,
        "orders": ["ranked", "reversed"],
        "calibration": "contextual",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
        output = contrast_icl.run(keys, folder / "out", local=True, quiet=True)
    return Output(output.folder.location), network, AutoTokenizer.from_pretrained(folder / "model"), keys


def rows_of(output, **values):
    cells = [cell for cell in output.cells if values.items() <= cell.as_dict().items()]
    return [row for cell in cells for row in output.prompts(cell)]


def by_hand(variant, demos, query, tokenizer):
    """Each label's prompt and continuation, written without the package."""

    def chat(*turns):
        roles = ["user", "assistant"] * len(turns)
        messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    labels = ["Negative", "Positive"]
    if variant == "review":
        word = dict(zip(labels, ["bad", "good"], strict=True))
        prompt = "Rate.\n#\n" + "".join(f"R: {text}\nO: {word[label]}\n#\n" for text, label in demos)
        return [(f"{prompt}R: {query}\nO:", " " + word[label]) for label in labels]
    if variant.startswith("channel"):
        given = {"Negative": "It was bad:", "Positive": "It was lovely:"}
        if variant == "channel":
            prompt = "".join(f"{given[label]} {text}\n\n" for text, label in demos)
            return [(prompt + given[label], " " + query) for label in labels]
        turns = [turn for text, label in demos for turn in (given[label], text)]
        return [(chat(*turns, given[label]), query) for label in labels]
    if variant == "turns":
        first, *turns = [
            turn for text, label in [*demos, (query, "")] for turn in (f"Sentence: {text}\nSentiment:", label)
        ]
        return [(chat("Rate.\n\n" + first, *turns[:-1]), label) for label in labels]
    prompt = "".join(f"Sentence: {text}\nSentiment: {label}\n\n" for text, label in demos)
    prompt += f"Sentence: {query}\nSentiment:"
    return [(chat(prompt), label) if variant == "message" else (prompt, " " + label) for label in labels]


@pytest.mark.heavy
@pytest.mark.parametrize("variant", VARIANTS)
def test_stored_prompts_and_scores_are_those_of_a_plain_computation(swept, variant):
    output, network, tokenizer, _ = swept
    rows = rows_of(output, variant=variant)
    assert len(rows) == 8
    for row, query in zip(rows, ["Café fun.", "A mess."] * 4, strict=True):
        demos = [(demo["text"], demo["label"]) for demo in row["demos"]]
        assert len(demos) == row["shots"]
        expected = by_hand(variant, demos, query, tokenizer)
        prompts = [row["prompt"] + context for context in row.get("contexts", ["", ""])]
        assert list(zip(prompts, row["continuations"], strict=True)) == expected
        scores = [plain_logprob(network, *map(tokenizer.encode, pair)) for pair in expected]
        assert row["logprobs"] == pytest.approx(scores, abs=1e-3)
        assert row["prediction"] == ["Negative", "Positive"][scores.index(max(scores))]
        assert len(row["contextual_logprobs"]) == 2


@pytest.mark.heavy
def test_one_selection_serves_every_variant_and_order(swept):
    output = swept[0]
    assert len(output.selections) == 4  # Two queries at two shot counts.
    selected = list(output.selections.query("shots == 4").demo_ids.iloc[0])
    assert {tuple(row["demo_ids"]) for row in rows_of(output, shots=4, order="ranked")} == {tuple(selected)}
    assert {tuple(row["demo_ids"]) for row in rows_of(output, shots=4, order="reversed")} == {
        tuple(selected[::-1])
    }
    right, noisy = (rows_of(output, shots=4, variant=name)[0]["demos"] for name in ("paper", "noisy"))
    assert sum(one != other for one, other in zip(right, noisy, strict=True)) == 2
    results = output.results
    assert len(results) == len(results.drop_duplicates(["variant", "order", "shots"])) == 28


@pytest.mark.heavy
def test_verify_plan_and_filters_know_the_axes(swept):
    output, _, _, keys = swept
    (checked,) = verify(output, [], VerifyOptions(sample=56, device="cpu"))
    assert (checked.rows, checked.skipped, checked.passed) == (56, {}, True)

    arguments = ["prompts", output.folder.location, "--variant", "channel", "--order", "reversed"]
    lines = CliRunner().invoke(app, arguments).stdout.splitlines()
    assert list(map(json.loads, lines)) == rows_of(output, variant="channel", order="reversed")

    totals = plan_job(contrast_icl.load_job(keys), output.folder.location)["totals"]
    assert (totals["cells"], totals["cells_done"], totals["prompts_left"]) == (28, 28, 0)


def computed(output):
    return {stage: counts["rows_computed"] for stage, counts in output.run["stages"].items()}


def test_only_prompts_that_differ_are_scored_whatever_a_variant_is_called(tmp_path):
    grid = {"shots": [0, 4], "seeds": 0}
    before = run(tmp_path, **grid).results
    after = run(tmp_path, **grid, variants={"paper": None}, orders=["ranked", "reversed"])
    assert computed(after) == {"generate": 0, "select": 0, "evaluate": 10}
    assert list(after.results.query("order == 'ranked'").accuracy) == list(before.accuracy)
    for changed in ({"words": ["no", "yes"]}, {"label_noise": 0.5}, {"separator": "\n"}):
        assert computed(run(tmp_path, shots=4, seeds=0, variants={"paper": changed}))["evaluate"] == 10


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"orders": "shuffled"}, "orders.0: 'shuffled' is not ranked.*Did you mean 'shuffled-1'"),
        ({"orders": "random"}, "orders.0: 'random' is not ranked.*Did you mean 'shuffled-1'"),
        ({"orders": ["reversed", "reversed"]}, "orders: 'reversed' stands twice"),
        ({"variants": {}}, "variants: is empty"),
        ({"variants": {"a": {"wrods": ["x", "y"]}}}, "variants.a.wrods: unknown key. Did you mean 'words'"),
        ({"variants": {"a": {"labels": ["x", "y"]}}}, "variants.a: a variant keeps the task's labels"),
        (
            {"variants": {"a": {"words": ["x"]}}},
            "variants.a: words must be one different word for each label",
        ),
        ({"variants": {"a": {"template": "{label}: {text}"}}}, "variants.a: the template must end with"),
        (
            {"variants": {"a": {"scoring": "channel"}}},
            "variants.a: channel scoring needs a template with the label first",
        ),
        (
            {"variants": {"a": {"label_noise": 25}}},
            "variants.a.label_noise: should be less than or equal to 1",
        ),
        ({"variants": {"a": {"label_noise": True}}}, "variants.a.label_noise: "),
        ({"variants": {"a": {"chat": "turn"}}}, "variants.a.chat: write true, false or turns"),
        ({"variants": {"a/b": {}}}, "variants.a/b: name it with"),
        ({"variants": {"a": CHANNEL}, "overflow": "cut-left"}, "cannot serve channel scoring"),
        ({"task": {"base": "sentiment", "chat": "turns"}}, "task.chat: put this in a variant"),
        ({"variants": {"a": {"chat": "turns"}}}, "scripted has no chat template"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


def test_a_run_says_when_a_models_chat_overrides_a_variants(tmp_path, caplog):
    variants = {"paper": {}, "plain": {"chat": False}, "turns": {"chat": "turns"}}
    output = run(tmp_path, models=SCRIPTED | {"chat": False}, variants=variants, shots=2, seeds=0)
    assert [line for line in caplog.messages if "the variant" in line] == [
        "scripted gets the variant turns as plain text, since the model's own `chat` comes first."
    ]
    assert output.run["stages"]["evaluate"]["rows_computed"] == 10  # All three have the same prompts.


def test_a_run_says_when_orders_give_the_same_prompts(tmp_path, caplog):
    orders = ["ranked", "reversed", "shuffled-1"]
    output = run(tmp_path, methods=["random", "random+unrelated"], shots=[0, 4], seeds=0, orders=orders)
    assert [line for line in caplog.messages if "orders" in line] == [
        "With 2 pairs, the job's 3 orders give only 2 arrangements: shuffled-1 is the same as reversed."
    ]
    stored = Output(output.folder.location)
    for method, arrangements in (("random", 3), ("random+unrelated", 2)):
        prompts = {rows_of(stored, method=method, shots=4, order=order)[0]["prompt"] for order in orders}
        assert len(prompts) == arrangements


def test_a_run_says_when_a_variants_words_swap_the_labels(tmp_path, caplog):
    variants = {"lower": {"words": ["negative", "great"]}, "slip": {"words": ["positive", "negative"]}}
    run(tmp_path, variants=variants, shots=2, seeds=0)
    (line,) = (line for line in caplog.messages if "The variant" in line)
    assert line.startswith("The variant slip shows Negative as positive, Positive as negative.")


def test_plan_says_what_a_run_would_take_out_of_the_results(tmp_path):
    run(tmp_path, shots=2, orders=["ranked", "reversed"])
    for orders, removed in ((["ranked"], 2), (["ranked", "reversed", "shuffled-1"], 0)):
        plan = plan_job(contrast_icl.load_job(job(shots=2, orders=orders)), tmp_path)
        console = Console(record=True)
        print_plan(plan, console)
        assert plan["totals"]["cells_removed"] == removed
        assert ("cells that this job lacks" in console.export_text()) == bool(removed)


def test_plan_prints_one_table_with_all_the_work_and_the_longest_prompts():
    variants = {"short": {}, "long": {"instruction": "Say how the writer of each review feels."}}
    plan = plan_job(contrast_icl.load_job(job(shots=2, variants=variants, orders=["ranked", "reversed"])))
    console = Console(record=True, width=200)
    print_plan(plan, console)
    printed = console.export_text()
    assert "; variant short and long; order ranked and reversed\n" in printed and "pool" not in printed
    cells = [cell for cell in plan["cells"] if cell["method"] == "random"]
    (row,) = (line.split() for line in printed.splitlines() if line.split()[:1] == ["random"])
    longest = max(one["prompt_tokens"] for one in plan["methods"] if one["method"] == "random")
    work = sum(cell["tokens_to_compute"] for cell in cells)
    assert row[-3:] == [f"~{longest:,.0f}", f"~{work:,}", f"0/{len(cells)}"]
    assert longest > min(cell["prompt_tokens"] for cell in cells)


def test_words_and_names_in_a_job_file_stay_text(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "sources: imdb\ntargets: sst2\nmodels: gpt2\n"
        "variants:\n  1.10: {words: [false, 01]}\n  text: {chat: true}\n  paper:\n"
    )
    variants = contrast_icl.load_job(tmp_path / "job.yaml").variants
    assert list(variants) == ["1.10", "text", "paper"]
    assert (variants["1.10"].words, variants["text"].chat) == (("false", "01"), True)


def test_build_prompt_takes_a_variant_and_an_order():
    pool = [("A joy.", "Positive"), ("A mess.", "Negative")]
    ranked, flipped = (
        contrast_icl.build_prompt(pool, "Fine.", shots=2, variant=CHANNEL, order=order)
        for order in ("ranked", "reversed")
    )
    assert ranked.demos == flipped.demos[::-1]
    assert "It was lovely: A joy.\n\n" in ranked.prompt and ranked.prompt.endswith("\n\nIt was")
    assert (ranked.contexts, ranked.continuations) == ((" bad:", " lovely:"), (" Fine.", " Fine."))
    with pytest.raises(UserError, match="order: 'random' is not ranked"):
        contrast_icl.build_prompt(pool, "Fine.", shots=2, order="random")


def test_label_noise_runs_under_every_seed_whatever_the_selector(tmp_path):
    output = run(
        tmp_path, methods="bm25", shots=[0, 4], variants={"right": {}, "noisy": {"label_noise": 0.5}}
    )
    seeded = [cell for cell, entry in output.cells.items() if not entry["deterministic"]]
    assert [(cell.variant, cell.shots, cell.seed) for cell in seeded] == [("noisy", 4, 0), ("noisy", 4, 1)]
    assert len(output.finished_cells) == 5
    first, second = (list(output.prompts(cell)) for cell in seeded)
    assert [row["demo_ids"] for row in first] == [row["demo_ids"] for row in second]
    assert [row["prompt"] for row in first] != [row["prompt"] for row in second]
