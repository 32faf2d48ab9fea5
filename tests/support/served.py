"""The OpenAI engine on a server of the test's own."""

from contextlib import closing

import pytest

from contrast_icl.core.engine import GenerateRequest
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines import load_engine
from contrast_icl.engines.openai import client
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.store import Store
from contrast_icl.workers.work import Hardware, Placement

KEY = "test-Zq7w9Lm2Xc4Vb6Nn8Rt1Yp3K"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(client, "LONGEST_WAIT", 0.004)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def engine_at(url, out, replicas=1, **settings):
    spec = ModelSpec(**{"name": "scripted", "engine": "openai", "base_url": url, **settings})
    model = resolve_model(spec, "language", Hardware(cpus=1))
    return closing(load_engine(model, Placement(Store(Folder.at(out)), replicas=replicas)).engine)


def numbered(count, start=0):
    return [GenerateRequest(f"text {number}", max_tokens=20) for number in range(start, start + count)]
