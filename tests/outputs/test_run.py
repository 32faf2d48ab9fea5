import json
import shutil
from pathlib import Path

import pytest

import contrast_icl
from contrast_icl.core.errors import UserError
from contrast_icl.outputs.run import Run

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_released_run_keeps_all_that_it_stored_and_gets_every_key(name):
    stored = json.loads((RELEASED / name / "run.json").read_text())
    run = contrast_icl.load(RELEASED / name).run
    stored["overlap"] = [entry | {"contained": 0} for entry in stored["overlap"]]
    assert {key: run[key] for key in stored} == stored
    assert run.keys() == Run.__annotations__.keys() and run["weak_picks"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cells": [{"model": "gpt2"}]}, "is damaged"),
        ({"models": []}, "is damaged"),
        ({"format": 99, "cells": "of another shape"}, "Upgrade it"),
    ],
)
def test_a_run_of_another_shape_is_refused(tmp_path, change, message):
    path = Path(shutil.copy(RELEASED / "format-2/run.json", tmp_path))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        contrast_icl.load(tmp_path)
