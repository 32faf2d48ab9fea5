import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

pytest_plugins = ["browser", "select_bench", "plan_jobs", "small_jobs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_collection_between_models():
    """With torch loaded, a collection takes longer than most scripted jobs. Real engines do their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.workers.local.gc", SimpleNamespace(collect=lambda: None))
        yield


@pytest.fixture(scope="session", autouse=True)
def state_of_its_own(tmp_path_factory):
    """What the tests write and allow is not remembered for whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CONTRAST_ICL_DATA")
    if not folder or not (Path(folder) / "imdb").is_dir():
        pytest.skip("needs the real data sets: point CONTRAST_ICL_DATA at them")
    return Path(folder)
