"""Engines are known by what they declare, and a new one takes a class and a line."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from small_jobs import MODEL, job, run

from contrast_icl import Capabilities, Score, UserError, load_job
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines.backend import Backend
from contrast_icl.engines.registry import ENGINES, server_of
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.workers.work import Hardware

ROOT = Path(__file__).parents[2]


def uses_of_one_engine(source):
    """The lines that compare with an engine's name, set one, or import from one engine's folder."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            imported = [f".{node.module}.{alias.name}." for alias in node.names]
            if any(f".engines.{name}." in path for name in ENGINES for path in imported):
                yield node.lineno
        elif isinstance(node, ast.Compare | ast.MatchValue | ast.Dict | ast.keyword):
            named = any(isinstance(part, ast.Constant) and part.value in ENGINES for part in ast.walk(node))
            if named and "find_spec(" not in ast.unparse(node):  # That looks for vLLM, the package.
                yield node.lineno


@pytest.mark.parametrize(
    "line",
    [
        'model.engine == "openai"',
        'spec.engine not in ("auto", "vllm")',
        'spec.model_copy(update={"engine": "transformers"})',
        "from ..engines.openai.access import Key",
        "from ..engines import vllm",
    ],
)
def test_the_search_finds_a_use_of_one_engine(line):
    assert list(uses_of_one_engine(line))


def test_no_code_outside_engines_knows_an_engine_by_name():
    folders = {path.name for path in ROOT.glob("[a-z]*/")} - {"engines", "tests", "benchmarks", "build"}
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 100
    assert [f"{path}:{line}" for path in paths for line in uses_of_one_engine(path.read_text())] == []


class Recording:
    """Prefers the first label, and keeps the requests that it gets."""

    requests = []

    def __init__(self, model, placement):
        pass

    def score(self, requests):
        self.requests.extend(requests)
        return [Score((-1.0, -2.0)) for _ in requests]


class WithWeights(Recording):
    capabilities = Capabilities(loads_weights=True)
    version = 1


class Served(Recording):
    capabilities = Capabilities(served=True)


class Released(Recording):
    """Has two attributes whose names the built-in engines use for something else."""

    capabilities = ("score",)
    version = 7

    @property
    def run_metadata(self):
        return {"requests_seen": len(self.requests)}


@pytest.fixture
def scored(tmp_path):
    def scored(**model):
        Recording.requests.clear()
        run(tmp_path / "out", models=model, shots=2, seeds=0)
        return list(Recording.requests)

    return scored


def resolved(engine, **settings):
    spec = ModelSpec(name=MODEL, engine=engine, **settings)
    return resolve_model(spec, "language", Hardware(cpus=8, gpus=2, gpus_per_node=2))


def test_a_new_engine_is_a_class_and_a_line_and_its_version_names_its_results(scored, monkeypatch):
    with pytest.raises(UserError, match=r"models\.0: engine 'small' is none of"):
        load_job(job(models={"name": MODEL, "engine": "small"}))
    monkeypatch.setitem(ENGINES, "small", Backend(f"{__name__}:WithWeights"))
    first = scored(name=MODEL, engine="small")
    assert len(first) >= 10 and all(request.ids for request in first)
    assert scored(name=MODEL, engine="small") == []
    monkeypatch.setattr(WithWeights, "version", 2)
    assert scored(name=MODEL, engine="small") == first


@pytest.mark.parametrize("name", ENGINES)
def test_the_version_of_a_built_in_engine_enters_its_identity(name, monkeypatch):
    def identity():
        return resolve_model(
            ModelSpec(name=MODEL, engine=name), "language", Hardware(1, has_vllm=True)
        ).identity

    before = identity()
    monkeypatch.setattr(type(ENGINES[name]), "version", 99)
    assert identity() == before | {"version": 99} != before


def test_a_users_engine_that_loads_weights_gets_their_revision_and_is_keyed_by_its_code(monkeypatch):
    built_in = resolved("transformers")
    own = resolved(f"{__name__}:WithWeights")
    assert (own.revision, own.window, own.tokenizer) == (built_in.revision, 1024, MODEL)
    monkeypatch.setattr("contrast_icl.jobs.config.models.code_hash", lambda path: "edited")
    assert resolved(f"{__name__}:WithWeights").identity != own.identity


def test_a_users_served_engine_is_treated_as_the_built_in_one(scored):
    engine = f"{__name__}:Served"
    model = resolved(engine, base_url="http://127.0.0.1:8000")
    assert (model.gpus, model.replicas, server_of(model.spec)) == (0, 1, "http://127.0.0.1:8000")
    requests = scored(name="remote", engine=engine, tokenizer=MODEL)
    assert {request.ids for request in requests} == {None}
    with pytest.raises(UserError, match="needs the served model's `tokenizer`"):
        load_job(job(models={"name": "remote", "engine": engine, "window": 100}))


def test_an_engine_with_attributes_of_its_own_keeps_its_key_and_its_metadata(scored, tmp_path):
    engine = f"{__name__}:Released"
    model = resolved(engine)
    assert model.capabilities == Capabilities()
    assert model.identity == resolved(f"{__name__}:Recording").identity | {"engine": engine}
    count = len(scored(name="old", engine=engine))
    assert count and f'"requests_seen": {count}' in (tmp_path / "out/run.json").read_text()


def test_checking_a_job_imports_no_engines_library():
    models = [{"name": MODEL, "engine": name, "alias": name} for name in ENGINES]
    code = f"""
import sys
from contrast_icl import load_job
from contrast_icl.workers.work import Hardware
from contrast_icl.engines.registry import scoring_identity, server_of
from contrast_icl.jobs.config.models import check_scores, resolve_model
for spec in load_job({job(models=models)!r}).models:
    model = check_scores(resolve_model(spec, "language", Hardware(cpus=1, has_vllm=True)))
    scoring_identity(model), server_of(spec)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) & {"torch", "openai", "vllm", "transformers", "pydantic"} == {"pydantic"}
