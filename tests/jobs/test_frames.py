"""Data frames and data sets in place of files, and an output's tables as frames."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_jobs import job
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import UserError, build_prompt, generate_pairs, read_examples, read_pairs
from contrast_icl.cli.main import app
from contrast_icl.jobs.config.jobfile import READY

pytestmark = [
    pytest.mark.usefixtures("without_figures"),
    pytest.mark.filterwarnings("ignore:(data|pool|examples). "),
]
HASHED = {"name": "hashed", "engine": "hash_engine:HashEngine"}
FILMS = pd.read_csv(READY / "model-written-films.csv")
SHOPPING = pd.read_csv(READY / "model-written-shopping.csv")
TEXTS = ["A fine film.", "A poor film.", "A good plot.", "A bad plot."]
LABELS = ["Positive", "Negative", "Positive", "Negative"]
PAIRS = pd.DataFrame({"text": TEXTS[::2], "label": "positive", "counterfactual": TEXTS[1::2]})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.jobs.config.jobfile.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


def run(out=None, **keys):
    return contrast_icl.run(job(models=HASHED, seeds=0, shots=2) | keys, out, local=True, quiet=True)


def rows(data, **keys):
    return [(example.text, example.label) for example in read_examples(data, **keys)]


def computed(output):
    return output.run["stages"]["evaluate"]["rows_computed"]


def test_frames_give_what_their_files_give(tmp_path):
    target = SHOPPING.rename(columns={"text": "words", "label": "mood"}).assign(shop=["a", "b"] * 20)
    keys = {"text": "words", "label": "mood", "sample": 12, "groups": "shop", "domain": "shops"}
    for name, frame in {"source": FILMS, "shops": target, "data": PAIRS}.items():
        frame.to_csv(f"{name}.csv", index=False)

    def of(out, source, shops, pairs):
        return run(
            out,
            sources=source,
            targets={"name": shops, "alias": "shops", **keys},
            counterfactuals={"people": {"method": "human", "data": pairs}},
            methods=["bm25", "random+people"],
        )

    from_files = of("files", "source.csv", "shops.csv", "data.csv")
    from_frames = of("frames", FILMS, target.set_axis([7] * 40), PAIRS)
    assert len(from_frames.predictions) == 24 and "worst_group_accuracy" in from_frames.results
    pd.testing.assert_frame_equal(from_frames.predictions, from_files.predictions)
    pd.testing.assert_frame_equal(from_frames.results, from_files.results)
    again = contrast_icl.run(from_frames.run["job"], "again", local=True, quiet=True)
    pd.testing.assert_frame_equal(again.predictions, from_files.predictions)


def test_resuming_goes_by_a_frames_content():
    target = SHOPPING[:10].copy()
    assert computed(run("out", sources=FILMS, targets=target)) == 10
    assert computed(run("out", sources=FILMS.copy(), targets=target.copy())) == 0
    target.loc[3, "text"] = "Another text in the same frame."
    output = run("out", sources=FILMS, targets=target)
    assert computed(output) == 1 and list(output.predictions.text) == list(target.text)
    assert computed(run("out", sources=FILMS, targets=pd.concat([target, SHOPPING[10:12]]))) == 2


def test_without_out_each_job_has_a_folder_in_which_it_resumes(tmp_path, capsys):
    first, other = run(sources=FILMS), run(sources=FILMS[:20])
    assert Path(first).parent == Path(other).parent == tmp_path / "out" and Path(first) != Path(other)
    again = contrast_icl.run(job(models=HASHED, seeds=0, shots=2, sources=FILMS.copy()), local=True)
    assert (Path(again), computed(again)) == (Path(first), 0) and str(Path(first)) in capsys.readouterr().err
    assert computed(run(first, sources=FILMS, seeds=[0, 1])) == 10


def test_the_plan_is_the_commands_and_counts_what_is_done(tmp_path):
    keys = job(models=HASHED, seeds=0, shots=2)
    Path("job.json").write_text(json.dumps(keys))
    plan = contrast_icl.plan(keys, tokens_per_second={"hashed": 10})
    printed = CliRunner().invoke(app, ["plan", "job.json", "--json", "--tokens-per-second", "hashed=10"])
    assert json.loads(json.dumps(plan)) == json.loads(printed.output) and plan["time"]["seconds"] > 0
    assert list(plan.cells.n) == [10] and "0 of 1 cells done" in repr(plan) and not Path("out").exists()
    run()
    assert "1 of 1 cells done" in contrast_icl.plan(keys)._repr_html_()


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"text": TEXTS, "label": pd.Categorical([1, 0, 1, 0], categories=[1, 0])}),
        pd.DataFrame({"text": pd.Categorical(TEXTS), "label": pd.Categorical(LABELS)}),
        pd.DataFrame({"text": [*TEXTS, np.nan, "No label."], "label": [1, 0, 1, 0, 1, np.nan]}),
        pd.DataFrame({"text": [*TEXTS, pd.NA], "label": pd.array([1, 0, 1, 0, None], "Int64")}),
        pd.DataFrame({"text": [*TEXTS, "No label."], "label": [1, "neg", True, 0.0, pd.NaT]}),
        pd.DataFrame({"text": TEXTS, "label": LABELS}, index=["b", "a", "a", None]),
        pd.DataFrame({"text": TEXTS, "label": LABELS}).set_index("label"),
        pd.DataFrame({"text": TEXTS, "label": LABELS}).set_index(["label", "text"], drop=False),
        pd.DataFrame(zip(TEXTS, LABELS, strict=True)),
        pd.DataFrame({("data", "text"): TEXTS, ("label", ""): LABELS}),
        pd.DataFrame(
            [[t, y, 1, 2] for t, y in zip(TEXTS, LABELS, strict=True)], columns=["text", "label", 0, 0]
        ),
        pd.DataFrame(
            {
                "text": TEXTS,
                "label": LABELS,
                "bin": pd.cut([1, 2, 3, 4], 2),
                "month": pd.period_range("2020-01", periods=4, freq="M"),
                "vector": list(np.ones((4, 2, 2))),
                "thing": [object, {"a": 1}, 2**80, 1j],
                "nothing": [{}] * 4,
                "sparse": pd.arrays.SparseArray([0, 0, 1, 0]),
            }
        ),
    ],
)
def test_odd_frames_are_read_rightly(frame):
    assert rows(frame) == list(zip(TEXTS, LABELS, strict=True))


def test_texts_stay_texts_and_numbered_columns_go_by_their_names():
    frame = pd.DataFrame([[1, "NA"], [0, 1984], [1, "half \ud83d"], [0, "007"]])
    assert [text for text, _ in rows(frame, text=1, label=0)] == ["NA", "1984", "half \ufffd", "007"]
    answers = pd.DataFrame({"question": ["Who?", "Where?"], "answers": [["Ann", "Anna"], "Rome"]})
    task = {"type": "free-form", "fields": ["question"], "template": "Q: {question}\nA: {label}"}
    assert [one.answers for one in read_examples(answers, task)] == [("Ann", "Anna"), ("Rome",)]


@pytest.mark.heavy
def test_a_hugging_face_data_set_keeps_its_class_names_selection_and_splits():
    from datasets import ClassLabel, Dataset, DatasetDict

    data = Dataset.from_dict({"text": TEXTS, "label": [0, 1, 0, 1]})
    data = data.cast_column("label", ClassLabel(names=["pos", "neg"]))
    assert rows(data.select([3, 0]).with_format("numpy")) == [(TEXTS[3], "Negative"), (TEXTS[0], "Positive")]
    both = DatasetDict(train=data.select([0, 1]), test=data.select([2, 3]))
    output = run(sources=both, targets=both)
    assert output.predictions[["text", "label"]].values.tolist() == [[TEXTS[i], LABELS[i]] for i in (2, 3)]
    assert sorted(output.predictions.demo_ids[0]) == ["source-train-0", "source-train-1"]
    for wrong, message in (
        (data.to_iterable_dataset(), "sources: An iterable data set"),
        (data.with_transform(lambda batch: batch), "Apply it with `map`"),
        (DatasetDict({"../up": data}), "plain names"),
    ):
        with pytest.raises(UserError, match=message):
            run(sources=wrong)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"name": "films", "data": FILMS}, "Give it as `name`"),
        (FILMS[:0], "has no rows"),
        (pd.DataFrame(), "has no rows"),
        ({"name": FILMS, "text": "txet"}, "no column 'txet'"),
        ({"name": FILMS, "alias": "../films"}, "an alias is a plain name"),
        (FILMS.text, "cannot read a Series of pandas"),
        (FILMS.to_dict("records"), r"pd.DataFrame\(rows\)"),
        (FILMS.to_dict("list"), r"pd.DataFrame\(rows\)"),
    ],
)
def test_a_wrong_frame_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        run(sources=source)


def test_prompts_and_pairs_are_made_from_frames(tmp_path):
    listed = list(zip(FILMS.text, FILMS.label, strict=True))
    assert build_prompt(FILMS, "so so").prompt == build_prompt(listed, "so so").prompt
    contrastive = build_prompt(read_pairs(PAIRS), "so so").prompt
    assert build_prompt(PAIRS, "so so").prompt == contrastive and "A bad plot.\nSentiment: Neg" in contrastive
    assert "Negative" not in build_prompt({"name": PAIRS, "halves": "originals"}, "so so", shots=2).prompt
    with pytest.raises(UserError, match="of frame have the other label"):
        build_prompt(PAIRS.rename(columns={"counterfactual": "revised"}), "so so")
    frame = {"name": pd.DataFrame({"a": ["a good long film"], "b": [1]}), "text": "a", "label": "b"}
    (pair,) = generate_pairs(frame, HASHED, method="own_methods:WordSwap", judge="none")
    assert (pair.counterfactual.text, pair.counterfactual.label) == ("a bad long film", "Negative")
    assert not (tmp_path / "cache").exists()


def test_predictions_have_the_texts_that_were_scored():
    shortcuts = {"none": {}, "device": {"phrases": ["From my phone.", "From my desk."]}}
    output = run("out", shortcuts=shortcuts)
    texts = output.predictions.set_index(["shortcut", "example_id"]).text
    for cell in output.cells:
        for row in output.prompts(cell):
            assert row["prompt"].endswith(f"Sentence: {texts[cell.shortcut, row['example_id']]}\nSentiment:")
    assert set(texts["none"]) < set(SHOPPING.text) and texts["device"].str.contains("From my").all()
    shutil.copytree("out", "tables", ignore=shutil.ignore_patterns("store"))
    with pytest.warns(UserWarning, match="lost the queries' texts"):
        assert contrast_icl.load("tables").predictions.text.isna().sum() == 20


def test_an_output_that_was_opened_earlier_gives_the_latest_texts_and_no_stale_file():
    opened = run("out", targets=SHOPPING[:4])
    (stale,) = Path("out/predictions").iterdir()
    content = stale.read_bytes()
    run("out", targets=SHOPPING[4:8])
    stale.write_bytes(content)
    assert list(opened.predictions.text) == list(SHOPPING.text[4:8])


def test_an_output_that_was_opened_earlier_gives_the_latest_prompts_and_winner():
    opened = run("out")
    (cell,) = opened.finished_cells
    grown = run(opened, shots=[2, 4])
    assert len(list(opened.prompts(grown.finished_cells[1]))) == 10
    contrast_icl.choose(opened, shots=grown.results.shots.unique()[1:]).save("best.json")
    assert json.loads(Path("best.json").read_text())["cell"]["shots"] == 4
    run(opened, task={"base": "sentiment", "instruction": "Label it."})
    assert next(opened.prompts(cell))["prompt"].startswith("Label it.")
    run(opened, shots=4)
    with pytest.raises(UserError, match="no such finished cell"):
        opened.prompts(cell)


def test_predictions_are_in_the_jobs_order():
    output = run(seeds=[3, 0, 4, 1, 2, 5])
    assert list(output.predictions.seed.unique()) == [cell.seed for cell in output.cells]


def test_numpys_numbers_and_arrays_stand_for_pythons():
    frame = pd.DataFrame({"text": TEXTS, "label": [5, 1, 5, 1]})
    entry = {"name": frame, "labels": np.unique(frame.label)}
    assert rows(frame, labels=sorted(frame.label.unique())) == list(zip(TEXTS, LABELS, strict=True))
    assert contrast_icl.load_job(job(sources=entry, seeds=np.arange(2))).seeds == (0, 1)
    expected = build_prompt(entry, "so so", shots=2, seed=3).prompt
    assert build_prompt(entry, "so so", shots=np.int64(2), seed=np.int64(3)).prompt == expected
    with pytest.raises(UserError, match=r"^seed: "):
        build_prompt(entry, "so so", seed=0.5)


def test_a_prompt_is_made_from_a_file_and_names_the_pairs_that_it_leaves_out():
    PAIRS.assign(counterfactual_label=["positive", "negative"]).to_csv("pairs.csv", index=False)
    for name in ("pairs.csv", Path("pairs.csv")):
        with pytest.warns(UserWarning, match=r"Left out 1 pair \(label_not_flipped\): pairs-0"):
            assert [demo.text for demo in build_prompt(name, "so so", shots=2).demos] == TEXTS[2:]


def test_predictions_have_fields_and_options():
    nli = pd.DataFrame({"premise": TEXTS, "hypothesis": TEXTS[::-1], "label": [0, 1, 2, 0]})
    found = run(task="nli", sources=nli, targets=nli, shots=0).predictions
    assert list(found.fields) == nli[["premise", "hypothesis"]].values.tolist()
    quiz = pd.DataFrame(
        {"question": ["Big?", "Wet?"], "choices": [["ox", "ant"], ["sun", "sea"]], "answer": ["A", "B"]}
    )
    task = {
        "type": "multiple-choice",
        "fields": ["question"],
        "template": "{question}\n{choices}\nA: {label}",
    }
    assert list(run(task=task, sources=quiz, targets=quiz, shots=0).predictions.options) == list(quiz.choices)


def test_a_classifiers_results_make_a_frame():
    with contrast_icl.choose(run(targets=SHOPPING), calibration="none") as classifier:
        results = classifier.predict(FILMS.text[:3])
    frame = pd.DataFrame(results)
    assert list(frame.confidence) == [one.confidence for one in results] and frame.confidence.notna().all()
