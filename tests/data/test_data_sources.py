"""Known names, hub data sets, downloads and the `data` command. Nothing here leaves the machine."""

import hashlib
import json
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pyarrow.parquet as pq
import pytest
import typer
from cluster_jobs import SUPPORT
from data_files import NLI, NUMBER, ROWS, SENTIMENT, as_csv, load, notes_of, rows_of, save
from typer.testing import CliRunner

from contrast_icl.cli.data import command
from contrast_icl.core.errors import UserError
from contrast_icl.data.sources import known
from contrast_icl.tasks.task import Task

TEXTS = [text for text, _ in ROWS]
CARD = """---
configs:
- config_name: sentiment
  data_files: [{split: train, path: three.parquet}, {split: test, path: three.parquet}]
- config_name: sst2
  data_files: [{split: validation, path: reversed.parquet}, {split: test, path: hidden.parquet}]
---
"""


@pytest.mark.parametrize(
    ("name", "default_split", "counts"),
    [
        ("imdb", "train", (12500, 12500)),
        ("sst2", "test", (912, 909)),
        ("mr", "test", (533, 533)),
        ("cr", "test", (999, 1000)),
        ("tweets", "test", (1000, 1000)),
        ("fpb", "test", (303, 570)),
        ("amazon", "test", (500, 500)),
        ("imdb-contrast", "test", (488, 488)),
        ("cad-imdb", "test", (488, 488)),
        ("mnli", "test", (697, 607, 696)),
        ("cad-snli", "train", (562, 554, 550)),
    ],
)
def test_known_names(real_data, name, default_split, counts):
    task = NLI if len(counts) == 3 else SENTIMENT
    data = load(name, task, default_split)
    assert Counter(example.label for example in data.examples) == dict(zip(task.labels, counts, strict=True))
    assert data.metadata["skipped_rows"] == ({"empty text": [768]} if name == "cr" else {})


def test_a_sample_keeps_ids_and_texts(real_data):
    stored = pq.ParquetFile(real_data / "mr/test.parquet").read().to_pylist()
    sample = load("mr", default_split="test", sample=50).examples
    assert Counter(example.label for example in sample) == {"Negative": 25, "Positive": 25}
    for example in sample:
        row = stored[int(example.id.removeprefix("mr-test-"))]
        assert (row["text"], row["label"]) == (example.text, NUMBER[example.label])


@pytest.mark.parametrize(("labels", "first"), [(("great", "terrible"), 0), (("not my thing", "loved it"), 1)])
def test_a_known_set_under_a_task_with_other_words(real_data, labels, first):
    data = load("mr", Task(template="{text} {label}", labels=labels), "test")
    assert data.examples[0].label == labels[first]  # mr begins with its positive rows
    assert f"Positive as {labels[first]}" in notes_of(data)


def test_a_known_name_that_cannot_be_had(monkeypatch, tmp_path):
    monkeypatch.setenv("CONTRAST_ICL_DATA", str(tmp_path))
    with pytest.raises(UserError, match=r"put a copy at .*amazon/test\.parquet"):
        load("amazon", default_split="test")
    with pytest.raises(UserError, match="has no split 'validation'; it has train, test"):
        load("imdb", split="validation")


def test_known_sets_load_without_the_heavy_libraries(real_data):
    script = (
        "import sys; from data_files import load; load('sst2'); load('cad-imdb', split='dev');"
        "print(*{'pandas', 'datasets', 'torch', 'openpyxl'} & set(sys.modules), end='')"
    )
    folder = SUPPORT
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, check=True)
    assert done.stdout == b""


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CONTRAST_ICL_DATA", raising=False)
    return datasets


def with_classes(datasets, names, labels):
    features = datasets.Features(
        {"sentence": datasets.Value("string"), "label": datasets.ClassLabel(names=names)}
    )
    return datasets.Dataset.from_dict({"sentence": TEXTS, "label": labels}, features)


@pytest.fixture
def hub(datasets, monkeypatch, tmp_path):
    """Every hub id leads the real `load_dataset` to a repository in a folder. Gives the calls made."""
    folder = save(tmp_path, "repository/README.md", CARD).parent
    calls = []
    real = datasets.load_dataset
    for file, names, labels in (
        ("three", ["negative", "neutral", "positive"], [2, 0, 1, 1, 0, 2]),
        ("reversed", ["pos", "neg"], [1 - NUMBER[word] for _, word in ROWS]),
        ("hidden", ["pos", "neg"], [-1] * 6),
    ):
        with_classes(datasets, names, labels).to_parquet(folder / f"{file}.parquet")

    def redirected(path, name=None, **options):
        calls.append((path, name, options.pop("revision")))
        return real(str(folder), name, **options)

    monkeypatch.setattr(datasets, "load_dataset", redirected)
    return calls


def test_a_hub_id_is_fetched_once_and_read_by_its_class_names(hub):
    keys = {"config": "sst2", "revision": "abc"}
    for _ in range(2):
        data = load("owner/glue", split="validation", **keys)
        assert (rows_of(data), data.examples[0].id) == (ROWS, "glue-sst2-validation-0")
    assert hub == [("owner/glue", "sst2", "abc")]
    with pytest.raises(UserError, match=r"(?s)every row says -1.*SetFit/sst2.*split: validation"):
        load("owner/glue", default_split="test", **keys)
    with pytest.raises(UserError, match="config: NAME"):
        load("owner/glue")


def test_a_known_name_falls_back_on_its_home(hub, tmp_path):
    data = load("tweets", default_split="test")
    assert hub == [("cardiffnlp/tweet_eval", "sentiment", None)]
    assert rows_of(data) == [*ROWS[:2], *ROWS[4:]]
    assert rows_of(load(tmp_path / "repository", config="sst2", split="dev")) == ROWS


def test_fpb_is_read_from_the_zip_in_its_repository(datasets, monkeypatch, tmp_path):
    """The zip has the published layout, and model-written lines."""
    rows = [("Pääoma Oy doubled its sales @ home .", "Positive"), ("Profit fell\x85 and fell .", "Negative")]
    lines = ["The firm is in Espoo .@neutral", *(f"{text}@{label.lower()}" for text, label in rows)]
    with zipfile.ZipFile(tmp_path / "bank.zip", "w") as archive:
        archive.writestr("__MACOSX/FinancialPhraseBank-v1.0/._Sentences_AllAgree.txt", b"\0\5")
        for share, some in (("All", lines), ("50", [*lines, "Orders rose .@positive"])):
            content = "".join(f"{line}\r\n" for line in some).encode("iso-8859-1")
            archive.writestr(f"FinancialPhraseBank-v1.0/Sentences_{share}Agree.txt", content)
    asked = []

    def download(repo_id, filename, *, repo_type, revision):
        asked.append((repo_type, repo_id, filename, revision))
        return str(tmp_path / "bank.zip")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for _ in range(2):
        assert rows_of(load("fpb", default_split="test")) == rows
    assert asked == [("dataset", "takala/financial_phrasebank", "data/FinancialPhraseBank-v1.0.zip", None)]
    wider = load("fpb", default_split="test", config="sentences_50agree", revision="abc")
    assert rows_of(wider) == [*rows, ("Orders rose .", "Positive")] and asked[-1][-1] == "abc"
    with pytest.raises(UserError, match="one of sentences_allagree, sentences_75agree"):
        load("fpb", default_split="test", config="all")
    (tmp_path / "bank.zip").write_bytes(b"cut off")
    with pytest.raises(UserError, match=r"(?s)not a zip file.*fpb/test\.parquet"):
        load("fpb", default_split="test", revision="other")


def test_a_saved_datasets_folder(datasets, tmp_path):
    rows = with_classes(datasets, ["positive", "negative"], [1 - NUMBER[word] for _, word in ROWS])
    datasets.DatasetDict(train=rows, held_out=rows.select([1, 0])).save_to_disk(tmp_path / "saved")
    rows.save_to_disk(tmp_path / "one", num_shards=2)
    with_classes(datasets, ["ham", "spam"], [0, 1] * 3).save_to_disk(tmp_path / "mail")
    assert rows_of(load(tmp_path / "saved")) == rows_of(load(tmp_path / "one")) == ROWS
    assert rows_of(load(tmp_path / "saved", split="held_out")) == ROWS[1::-1]
    with pytest.raises(UserError, match=r"0 \(ham\), 1 \(spam\)"):
        load(tmp_path / "mail")
    assert rows_of(load(tmp_path / "mail", labels=["spam", "ham"]))[0] == (TEXTS[0], "Positive")


def test_a_download_is_checked_and_kept(monkeypatch, tmp_path):
    content = as_csv(
        [(word, text, 1) for text, word in ROWS], ("Sentiment", "Text", "batch_id"), delimiter="\t"
    )
    folder = save(tmp_path, "site/train_paired.tsv", content).parent
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("CONTRAST_ICL_DATA", raising=False)

    def pin(file, sha256):
        url = f"http://127.0.0.1:{server.server_port}/{file}"
        monkeypatch.setitem(known.FILES, ("cad-imdb", "train_paired.tsv"), (url, sha256))

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for file, cause in (
                ("gone.tsv", "Could not download.*CONTRAST_ICL_DATA"),
                ("train_paired.tsv", "SHA"),
            ):
                pin(file, "0" * 64)
                with pytest.raises(UserError, match=cause):
                    load("cad-imdb")
            pin("train_paired.tsv", hashlib.sha256(content.encode()).hexdigest())
            assert rows_of(load("cad-imdb")) == ROWS
            (folder / "train_paired.tsv").unlink()
            assert rows_of(load("cad-imdb")) == ROWS
        finally:
            server.shutdown()


def test_the_pinned_hashes_are_those_of_the_published_files(real_data):
    pinned = {key: sha256 for key, (_, sha256) in known.FILES.items() if sha256}
    assert len(pinned) == 12
    assert pinned == {
        key: hashlib.sha256(real_data.joinpath(*key).read_bytes()).hexdigest() for key in pinned
    }


def data(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_command_counts(tmp_path):
    rows = [("Great film!", 1), ("great film", 0), ("", 1), ("one two three four five", 1)]
    found = json.loads(data(save(tmp_path, "a.csv", as_csv(rows)), "--json"))
    assert (found["task"], found["rows"], found["labels"]) == ("sentiment", 3, {"Negative": 1, "Positive": 2})
    assert found["words"] == {"min": 2, "median": 2, "mean": 3, "p95": 5, "max": 5}
    assert (found["duplicates"], found["conflicting_duplicates"], found["skipped"]) == (
        1,
        1,
        {"empty text": 1},
    )
    assert found["first_rows"][2]["id"] == "a-3"


def test_the_command_finds_the_task_or_does_without(tmp_path):
    pairs = save(
        tmp_path, "b.csv", as_csv([("p", "h", 0), ("q", "i", 2)], ("premise", "hypothesis", "label"))
    )
    assert json.loads(data(pairs, "--json"))["labels"] == {"entailment": 1, "neutral": 0, "contradiction": 1}
    stars = save(tmp_path, "a.csv", as_csv(zip(TEXTS, (1, 2, 3, 4, 5, 5.0), strict=True)))
    found = json.loads(data(stars, "--json"))
    assert (found["task"], found["labels"]) == (None, {"1": 1, "2": 1, "3": 1, "4": 1, "5": 2})
    mapped = {"Negative": 2, "Positive": 3}
    assert json.loads(data(stars, "--json", "--labels", "1=neg,2=neg,3=null,4=pos,5=pos"))["labels"] == mapped
    with pytest.raises(UserError) as caught:
        data(stars, "--task", "sentiment")
    assert json.loads(data(str(caught.value).splitlines()[-1].strip(), "--json"))["labels"] == mapped


def test_the_command_reads_an_entry_as_a_job_does(tmp_path):
    path = save(tmp_path, "a.csv", as_csv([("so good", "no"), ("so fine", "no"), ("so dull", "yes")]))
    found = json.loads(data(f"{{name: {path}, labels: [yes, no]}}", "--json"))
    assert found["labels"] == {"Negative": 1, "Positive": 2}
    with pytest.raises(UserError, match="Did you mean 'labels'"):
        data(f"{{name: {path}, labells: [yes, no]}}")


def test_the_command_prints_a_text_as_text(tmp_path):
    rows = [("[bold]x[/red] :smile:", "a\x1b[2J"), ("\x1b]0;title\x07 \u202ey", "b")]
    printed = data(save(tmp_path, "\x1b[31m.csv", as_csv(rows, ("text", "label"))))
    assert "[bold]x[/red] :smile:" in printed
    assert r"\x1b]0;title\x07 \u202ey" in printed
    assert printed.replace("\n", "").isprintable()
