import numpy as np
import pandas as pd
import pytest
import torch
from scripted_editor import write_rows
from tiny_models import resolved, save_tiny
from typer.testing import CliRunner

from contrast_icl import Example, Task
from contrast_icl.analysis.causal import causal_spans, locate
from contrast_icl.analysis.saliency import information_flow
from contrast_icl.cli.main import app
from contrast_icl.tokenization.tokenizer import load_tokenizer

pytestmark = pytest.mark.heavy

IDS = [5, 80, 33, 200, 17, 91, 140]
LABEL_IDS = [40, 41, 42]


@pytest.mark.parametrize(("family", "settings"), [("gpt2", {}), ("llama", {"num_key_value_heads": 2})])
def test_the_flow_is_that_of_finite_differences(tmp_path, monkeypatch, family, settings):
    """Scaling one entry of every head's attention by 1 + e changes the loss by e times Eq. 1's sum."""
    network = save_tiny(tmp_path, family, **settings, num_hidden_layers=3).double()
    flow = information_flow(network, IDS, LABEL_IDS, 1, [3, 6])
    dropout = torch.nn.functional.dropout
    calls = []

    @torch.no_grad()
    def loss(layer, row, column, step):
        def nudged(weights, *arguments, **options):
            if weights.dim() == 4:  # Eager attention passes its weights through dropout.
                calls.append(weights)
                if len(calls) == layer + 1:
                    weights[0, :, row, column] *= 1 + step
            return dropout(weights, *arguments, **options)

        calls.clear()
        monkeypatch.setattr(torch.nn.functional, "dropout", nudged)
        return float(-network(torch.tensor([IDS])).logits[0, -1, LABEL_IDS].log_softmax(0)[1])

    places = [
        (layer, at, row, column) for layer in range(3) for at, row in enumerate([3, 6]) for column in range(4)
    ]
    expected = [
        abs(loss(k, row, column, 0.01) - loss(k, row, column, -0.01)) / 0.02 for k, _, row, column in places
    ]
    assert max(expected) > 0.01
    assert [flow[k, at, column] for k, at, _, column in places] == pytest.approx(expected, rel=0.01, abs=1e-4)


def test_causal_words_are_those_that_the_twin_replaces_or_drops():
    text = "A dull film, and  NOT worth it."
    assert [text[a:b] for a, b in causal_spans(text, "A fine film, and worth it, truly.")] == ["dull", "NOT"]


def test_texts_causal_tokens_and_labels_are_found_among_real_tokens():
    task = Task.model_validate("sentiment")
    tokenizer = load_tokenizer(resolved("openai-community/gpt2"))
    first = Example("a", ("A Positive bore.<br />Skip it.",), "Negative")
    second = first.edited(["A Positive joy.<br />See it."], "Positive")
    prompt = "".join(task.kind.blocks([first, second], task.kind.placeholder("Fine.")))
    ids = tokenizer.prompt_ids(prompt)
    found = locate(task, tokenizer, prompt, ids, [first, second], {first.id: second, second.id: first})

    def spelled(positions):
        return tokenizer.decode([ids[position] for position in positions])

    assert [spelled(demo.text) for demo in found] == [
        " A Positive bore. Skip it.",
        " A Positive joy. See it.",
    ]
    assert [spelled(np.array(demo.text)[demo.causal]) for demo in found] == [" bore Skip", " joy See"]
    assert [demo.label for demo in found] == [[demo.text[-1] + 5] for demo in found]
    assert [spelled(demo.label) for demo in found] == [" Negative", " Positive"]


def test_the_command_writes_its_tables_and_a_second_run_computes_nothing(tmp_path):
    save_tiny(tmp_path / "tiny", "gpt2", num_hidden_layers=3)
    pairs = [(f"<b>Film {i} is good", "Positive", f"<b>Film {i} is bad") for i in range(8)]
    data = {"name": write_rows(tmp_path / "pairs.csv", pairs, ("text", "label", "counterfactual"))}
    rows = [(f"Thing {i} is so so", ("Positive", "Negative")[i % 2]) for i in range(6)]
    job = {
        "sources": write_rows(tmp_path / "source.csv", rows),
        "targets": write_rows(tmp_path / "target.csv", rows),
        "models": str(tmp_path / "tiny"),
        "counterfactuals": {"human": {"method": "human", "data": data}},
    }
    (tmp_path / "job.yaml").write_text(str(job))
    arguments = ["analyze", "saliency", str(tmp_path / "job.yaml"), "--out", str(tmp_path / "out"), "--local"]
    folder = tmp_path / "out/analyses/saliency"
    for computed in (8, 0):
        done = CliRunner().invoke(app, [*arguments, "--prompts", "4", "--shots", "2"], catch_exceptions=False)
        assert "random+human" in done.stdout
        assert (
            pd.read_json(folder / "analysis.json", typ="series")["stages"]["evaluate"]["rows_computed"]
            == computed
        )
    demos = pd.read_parquet(folder / "demonstrations.parquet")
    summary = pd.read_csv(folder / "summary.csv")
    plain = demos[demos.method == "random"]
    assert plain.token_share.tolist() == pytest.approx([4 / 17] * 16)  # Bytes of "good" in the text.
    assert summary.contribution[0] == pytest.approx(plain.contribution.mean())
    assert list(summary.half) == ["all", "all", "original", "counterfactual"]
    page = (folder / "heat-map.html").read_text()
    assert "&lt;" in page and "<b>Film" not in page
    assert (folder / "layers.pdf").read_bytes().startswith(b"%PDF")
