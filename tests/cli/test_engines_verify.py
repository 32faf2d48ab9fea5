"""`verify` on the outputs of real jobs."""

import json
import os
from dataclasses import replace

import pytest
import typer
from tiny_models import save_tiny
from typer.testing import CliRunner

import contrast_icl
from contrast_icl.cli.checks.verify import command
from contrast_icl.core.errors import UserError
from contrast_icl.engines.transformers.engine import TransformersEngine
from contrast_icl.jobs.checks.verify import VerifyOptions, verify

pytestmark = pytest.mark.heavy

REVIEWS = ["A fine film.", "Dull, and far too long.", "I loved it <end> a lot.", "Bad.", "Good.", "A mess."]


class Swapped(TransformersEngine):
    """Gives each label the other's score."""

    def score(self, requests):
        return [contrast_icl.Score(score.logprobs[::-1]) for score in super().score(requests)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    save_tiny(folder / "model", "llama", num_key_value_heads=2)
    for name, end in (("train", ""), ("test", " Truly.")):
        rows = [f'"{text}{end}",{("Positive", "Negative")[i % 2]}' for i, text in enumerate(REVIEWS)]
        (folder / f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    return folder


def run(folder, out, *models, **keys):
    job = {"sources": str(folder / "train.csv"), "targets": str(folder / "test.csv"), "shots": 2, **keys}
    tiny = {"name": str(folder / "model"), "alias": "tiny", "engine": "transformers", "dtype": "float32"}
    job["models"] = [tiny | model for model in models]
    return contrast_icl.run(job, out, local=True, quiet=True, until="evaluate")


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_whole_cut_and_chat_prompts_are_reproduced(folder, tmp_path):
    models = [{"window": 120}, {"alias": "chat", "chat": True, "window": 135}]
    output = run(folder, tmp_path, *models, overflow=["drop", "cut-left", "cut-right"])
    rows = output.predictions
    plain, chat = verify(output, (), VerifyOptions(sample=1000))
    for verdict in (plain, chat):
        own = rows[rows.model == verdict.model]
        assert own.overflowed.any() and (own.scored_by == "cut-off").any()
        assert verdict.skipped["no label has a log-probability"] == (own.scored_by == "cut-off").sum()
        assert verdict.rows + sum(verdict.skipped.values()) == len(own) == 18
        assert verdict.rows >= 10
        assert verdict.largest_difference < 1e-4
        assert (verdict.passed, verdict.tolerance, verdict.changed) == (True, 1e-3, [])
    assert [verdict.rows <= 3 for verdict in verify(output, ["chat"], VerifyOptions(sample=3))] == [True]
    with pytest.raises(UserError, match="Did you mean 'chat'"):
        list(verify(output, ["chta"], VerifyOptions()))


def test_wrong_scores_are_reported_and_fail_the_command(folder, tmp_path, monkeypatch):
    score = TransformersEngine.score

    def swapped(engine, requests):
        return [contrast_icl.Score(found.logprobs[::-1]) for found in score(engine, requests)]

    monkeypatch.setattr(TransformersEngine, "score", swapped)
    rows = run(folder, tmp_path, {}).predictions
    result = invoke(tmp_path, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["rows"], len(found["changed"])) == (1, False, 6, 6)
    assert found["largest_difference"] == pytest.approx(max(abs(a - b) for a, b in rows.logprobs), abs=1e-3)
    result = invoke(tmp_path, "--tolerance", 1000)
    assert result.exit_code == 0
    assert "changed predictions: 6" in result.stdout and "became" in result.stdout


def test_another_engine_needs_its_weights_named(folder, tmp_path):
    model = {"engine": "test_engines_verify:Swapped", "tokenizer": str(folder / "model")}
    output = run(folder, tmp_path, model)
    assert "--weights" in str(invoke(tmp_path).exception)
    (verdict,) = verify(output, (), VerifyOptions(weights=str(folder / "model")))
    assert len(verdict.changed) == verdict.rows == 6


def test_weights_that_changed_since_the_job_are_refused(folder, tmp_path):
    output = run(folder, tmp_path, {})
    os.utime(folder / "model" / "model.safetensors", (0, 0))
    with pytest.raises(UserError, match="have changed since the job ran"):
        list(verify(output, (), VerifyOptions()))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_passes_when_sound_and_fails_with_a_demonstration_missing(
    folder, tmp_path, monkeypatch, dtype
):
    (sound,) = verify(run(folder, tmp_path / "sound", {"dtype": dtype}), (), VerifyOptions())
    assert sound.dtype == dtype and 1e-3 < sound.largest_difference < sound.tolerance
    score = TransformersEngine.score

    def without_the_first(engine, requests):
        cut = [replace(one, prompt=one.prompt.partition("\n\n")[2], ids=None) for one in requests]
        return score(engine, cut)

    monkeypatch.setattr(TransformersEngine, "score", without_the_first)
    run(folder, tmp_path / "faulty", {"dtype": dtype})
    assert invoke(tmp_path / "faulty").exit_code == 1
