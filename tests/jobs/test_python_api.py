import pytest

import contrast_icl
from contrast_icl import UserError, build_prompt
from contrast_icl.jobs.config.jobfile import READY

pytestmark = pytest.mark.heavy

FILMS = READY / "model-written-films.csv"
PAIRS = [(("A fine film.", "positive"), ("A poor film.", "negative"))]


def test_every_public_name_resolves():
    assert [getattr(contrast_icl, name).__name__ for name in contrast_icl.__all__] == contrast_icl.__all__


def test_pairs_give_a_contrastive_prompt():
    assert build_prompt(PAIRS, "so so", shots=2).prompt == (
        "Sentence: A fine film.\nSentiment: Positive\n\nSentence: A poor film.\nSentiment: Negative\n\n"
        "Sentence: so so\nSentiment:"
    )


@pytest.mark.parametrize("labels", [(1, 0), (1.0, -1), ("pos", "NEG"), (True, False)])
def test_labels_in_memory_may_be_spelt_as_in_a_file(labels):
    pair = tuple(zip(("A fine film.", "A poor film."), labels, strict=True))
    assert build_prompt([pair], "so so", shots=2) == build_prompt(PAIRS, "so so", shots=2)


@pytest.mark.parametrize("read", [contrast_icl.read_examples, contrast_icl.read_pairs])
def test_reading_warns_of_skipped_rows(tmp_path, read):
    (tmp_path / "a.csv").write_text("text,label,edited\nfine,1,poor\n,0,good\n")
    with pytest.warns(UserWarning, match=r"a: Skipped 1 row \(empty text\): line 3"):
        assert len(read(tmp_path / "a.csv")) == 1


def test_a_prompt_in_memory_is_the_one_that_a_job_scores(tmp_path):
    model = {
        "name": "m",
        "engine": "length_engine:LengthEngine",
        "tokenizer": "openai-community/gpt2",
        "window": 99,
    }
    target = READY / "model-written-shopping.csv"
    job = {"sources": FILMS, "targets": target, "models": model, "methods": ["random", "bm25"], "seeds": 3}
    output = contrast_icl.run(job | {"overflow": "shorten"}, tmp_path, local=True, quiet=True)
    pool = contrast_icl.read_examples(FILMS)
    query = contrast_icl.read_examples(target)[0].text
    assert len(output.cells) == 2
    for cell in output.cells:
        built = build_prompt(pool, query, selector=cell.method, seed=3, model=model, overflow="shorten")
        assert built.overflowed
        assert built.prompt == next(output.prompts(cell))["prompt"]


def test_kate_in_memory_finds_the_nearest():
    pool = [("The soup was tasty.", "Positive"), ("The laptop crashed.", "Negative")]
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    built = build_prompt(pool, "my computer froze", shots=1, selector="kate", encoder=encoder)
    assert [demo.text for demo in built.demos] == ["The laptop crashed."]


def test_pairs_are_generated_in_memory():
    examples = [("The film was wonderful.", "Positive"), ("The acting was terrible.", "Negative")]
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    pairs = contrast_icl.generate_pairs(examples, model, method="spans", judge="none", tries=1)
    assert pairs
    for pair in pairs:
        assert (pair.original.text, pair.original.label) in examples
        assert pair.counterfactual.text != pair.original.text
        assert pair.counterfactual.label != pair.original.label


@pytest.mark.parametrize(
    ("pool", "keys", "message"),
    [
        (["just text"], {}, "Give an Example or"),
        ([("fine", "Postive")], {}, "Did you mean 'Positive'"),
        ([(("a", "Positive"), ("b", "Positive"))], {}, "Both halves"),
        ([("fine", 1), ("poor", 2)], {}, "Item 1 has the label 2"),
        ([(" ", 1)], {}, "empty text"),
        (PAIRS, {"shots": 3}, "even number"),
        (PAIRS, {"task": "nli"}, "premise, hypothesis|the task's are"),
        (PAIRS, {"overflow": "trim"}, "overflow is one of"),
        (PAIRS, {"shots": 2, "model": {"name": "m", "windw": 5}}, "Did you mean 'window'"),
    ],
)
def test_mistakes_are_named(pool, keys, message):
    with pytest.raises(UserError, match=message):
        build_prompt(pool, "query", **keys)


def test_a_selectors_options_reach_the_prompt():
    pool = [("A dull plot.", "negative"), ("A fine cast.", "positive"), ("Too long.", "negative")]
    plain, turned = (
        build_prompt(pool, "A fine cast indeed.", shots=2, selector="bm25", options=options).demos
        for options in (None, {"reverse": True})
    )
    assert plain[0].text == turned[-1].text == "A fine cast."
