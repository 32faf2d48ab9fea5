"""The folder that `submit` sends to a cluster: code, the job, its data and half of its credentials."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.storage.folder import Folder
from ..data import local_path
from ..data.sources.downloads import DATA_VARIABLE
from ..data.sources.known import KNOWN
from ..data.spec import DataSpec
from .config.spec import Job
from .dependencies import dependencies_of

JOB_FILE = "job.json"
_HALF = "credentials.half"
_KNOWN = "known-data"
_OTHER_HALF = "CONTRAST_ICL_CREDENTIALS_HALF"
_MOST_DATA_BYTES = 95 << 20
"""Ray's dashboard takes a request of 100 MiB."""


def pack(job: Job, folder: Path, with_data: bool) -> dict[str, str]:
    """Fill `folder`, and return the environment variables that go with it."""
    dependencies, keys = dependencies_of(job), job.model_dump(mode="json")
    dependencies.stage_code(folder)
    if with_data:
        _pack_data(keys, folder)
    (folder / JOB_FILE).write_text(json.dumps(keys, ensure_ascii=False), encoding="utf-8")
    # Ray logs a job's environment and keeps it in its history, so that holds only a one-time pad.
    credentials = json.dumps(dependencies.credentials()).encode()
    pad = secrets.token_bytes(len(credentials))
    (folder / _HALF).write_bytes(_xor(credentials, pad))
    known = None if with_data else os.environ.get(DATA_VARIABLE)
    return {_OTHER_HALF: pad.hex()} | ({DATA_VARIABLE: Folder.at(known).location} if known else {})


def _pack_data(keys: Mapping[str, Any], folder: Path) -> None:
    """Copies the files that the job names, and points its entries at the copies."""
    entries = [*keys["sources"], *keys["targets"]]
    entries += [bank["data"] for bank in keys["counterfactuals"].values() if bank["data"]]
    copies: dict[Path, Path] = {}
    for entry in entries:
        known = Path(os.environ.get(DATA_VARIABLE, "")).expanduser() / entry["name"]
        if path := local_path(DataSpec.model_validate(entry)):
            entry["name"] = str(copies.setdefault(path, Path("job-data", str(len(copies)), path.name)))
        elif entry["name"] in KNOWN and os.environ.get(DATA_VARIABLE) and known.is_dir():
            copies[known] = Path(_KNOWN, entry["name"])
    size = sum(file.stat().st_size for path in copies for file in (path, *path.rglob("*")) if file.is_file())
    if size > _MOST_DATA_BYTES:
        raise UserError(
            f"The job's data is {size >> 20} MB, and Ray takes {_MOST_DATA_BYTES >> 20}. Put it where the "
            "cluster's head sees it under the same path, and add --shared-data."
        )
    for path, copy in copies.items():
        (folder / copy).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / copy)


def _xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=True))


def unpack() -> None:
    """Run by the submitted job's driver, in the folder that `pack` filled."""
    from ..cluster.internals import forget_job_runtime_env

    half = Path(_HALF)
    os.environ.update(json.loads(_xor(half.read_bytes(), bytes.fromhex(os.environ.pop(_OTHER_HALF)))))
    half.unlink()
    forget_job_runtime_env()  # Workers are sent the code alone: they read examples from the output.
    if (known := Path(_KNOWN).absolute()).is_dir():
        own = os.environ.get(DATA_VARIABLE)
        for name in KNOWN if own else ():
            if not (known / name).exists():
                (known / name).symlink_to(Path(own or "", name).expanduser())
        os.environ[DATA_VARIABLE] = str(known)
