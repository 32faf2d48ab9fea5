"""Loads a job from a file, a ready-made job's name or a mapping."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from ...core.errors import UserError, did_you_mean
from ...data.readers.encoding import decode
from ...data.sources.cache import cache_folder
from ...data.sources.known import KNOWN_DATASETS
from ...data.spec import has_file_suffix
from ...engines.adapters.files import CONFIG as ADAPTER_CONFIG
from ...engines.registry import capabilities_of
from . import yaml_text
from .entries import DATA_KEYS, MODEL_KEYS, as_mapping, with_entries
from .frames import FrameFiles, without_numpy
from .model_files import saved_within
from .overrides import override
from .spec import Job
from .validation import validate_job

logger = logging.getLogger(__name__)

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]
READY = Path(__file__).parents[1] / "ready"


def ready_made_jobs() -> list[str]:
    return sorted(path.stem for path in READY.rglob("*.yaml"))


def load_job(job: JobLike, overrides: Sequence[str] = ()) -> Job:
    """Loads a job, applies `key=value` overrides and validates it.

    Paths in a file are relative to that file. Those in a mapping or an override are relative to the
    current folder. A data frame is saved in the cache, and the job names that file.
    """
    origin = "The job"
    if isinstance(job, Job):
        keys = job.model_dump(mode="json")
    elif isinstance(job, Mapping):
        keys = with_entries(without_numpy(job), DATA_KEYS, FrameFiles(cache_folder() / "frames").entry)
    else:
        origin = os.fspath(job)
        path = _find(origin)
        keys = _with_absolute_paths(_read(path), path.absolute().parent)
    return validate_job(_with_absolute_paths(overridden(keys, overrides), Path.cwd()), origin)


def overridden(keys: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    return reduce(override, [overrides] if isinstance(overrides, str) else overrides, keys)


def is_output(job: str | os.PathLike[str]) -> bool:
    """A ready-made job's name is that job, even where its output has the same name."""
    name = os.fspath(job)
    return "://" in name or (
        name not in ready_made_jobs() and os.path.isfile(os.path.expanduser(f"{name}/run.json"))
    )


def _find(name: str) -> Path:
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    if name in ready_made_jobs():
        return next(READY.rglob(f"{name}.yaml"))
    if is_output(name):
        raise UserError(f"Name a job file. {name} could only be an output, which `run` and `plan` take.")
    raise UserError(
        f"'{name}' is neither a job file nor a ready-made job.{did_you_mean(name, ready_made_jobs())}\n"
        f"Ready-made jobs: {', '.join(ready_made_jobs())}."
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(yaml_text.MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > yaml_text.MAX_BYTES:
        raise UserError(
            f"{path} is over 1 MB, the limit for a job file. Data goes in a file that the job names."
        )
    text = decode(content, str(path))
    for note in text.notes:
        logger.warning("%s: %s", path, note)
    keys = yaml_text.parse(yaml_text.clean_pasted("".join(text.lines())), str(path))
    if not isinstance(keys, dict):
        raise UserError(f"{path} holds no job. A job is YAML with keys such as `sources: [imdb]`.")
    return keys


def _with_absolute_paths(keys: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Makes the paths of data and models absolute, from `base`, since workers run in other folders."""
    keys = with_entries(keys, DATA_KEYS, lambda entry, _: _resolve_data(entry, base))
    return with_entries(keys, MODEL_KEYS, lambda entry, _: _resolve_model(entry, base))


def _existing_path(name: Any, base: Path) -> str | None:
    if not isinstance(name, str | os.PathLike) or not name:
        return None
    path = os.path.abspath(base / os.path.expanduser(name))
    return path if os.path.exists(path) else None


def _resolve_data(entry: Any, base: Path) -> Any:
    keys = as_mapping(entry)
    name = keys.get("name")
    if isinstance(label_file := keys.get("label_file"), str | os.PathLike) and label_file:
        entry = keys = keys | {"label_file": os.path.abspath(base / os.path.expanduser(label_file))}
    if isinstance(name, str) and "://" not in name and has_file_suffix(name):  # Even if it is missing.
        return keys | {"name": os.path.abspath(base / os.path.expanduser(name))}
    path = _existing_path(name, base)
    return keys | {"name": path} if path and name not in KNOWN_DATASETS else entry


def _holds_model(folder: Path) -> bool:
    """A trainer's folder counts, so that its checkpoints can be suggested."""
    is_saved = any(os.path.exists(folder / name) for name in ("config.json", ADAPTER_CONFIG))
    return is_saved or saved_within(folder) is not None


def _resolve_model(entry: Any, base: Path) -> Any:
    keys = as_mapping(entry)
    folders = {
        key: path
        for key in ("name", "tokenizer", "base")
        if (path := _existing_path(keys.get(key), base)) and _holds_model(Path(path))
    }
    if "name" in folders and capabilities_of(str(keys.get("engine"))).served:
        del folders["name"]  # The server knows the model by this name.
    if "name" in folders and folders["name"] != keys["name"] and not keys.get("alias"):
        folders["alias"] = os.fspath(keys["name"])
    return keys | folders if folders else entry
