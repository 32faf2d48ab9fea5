"""Loads the job that an output ran. The output may be someone else's, and is only ever read."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import PrivateAttr

from ...core.errors import UserError
from ...core.grouping import grouped
from ...core.model import ModelSpec
from ...outputs.output import Output
from ...outputs.run import Run, read_run
from ...storage.folder import Folder
from .. import consent
from ..config.entries import DATA_KEYS, MODEL_KEYS, as_mapping, with_entries
from ..config.jobfile import JobLike, is_output, load_job, overridden
from ..config.spec import Job
from ..config.validation import models_among

_COMMIT = re.compile("[0-9a-f]{40}")
_REVISIONS = ("revision", "base_revision")
_RESULTS = ("store/predictions", "store/selections", "store/tries")


class RepeatedJob(Job):
    """A job that takes its data from the output that it repeats."""

    _origin: Output = PrivateAttr()
    _overrides: list[str] = PrivateAttr()

    @classmethod
    def of(cls, origin: Output, job: Job, overrides: Sequence[str]) -> "RepeatedJob":
        repeated = cls(**dict(job))
        repeated._origin = origin
        repeated._overrides = list(overrides)
        return repeated

    @property
    def origin(self) -> Output:
        return self._origin

    def overrides_name(self, file: str) -> bool:
        """Whether an override names this file. If it exists, its rows are meant, not the output's copy."""
        named = []
        nameless = with_entries(self._origin.run["job"], DATA_KEYS, lambda entry, _: {})
        keys = overridden(nameless, self._overrides)
        with_entries(keys, DATA_KEYS, lambda entry, _: named.append(as_mapping(entry).get("name")))
        paths = {os.path.abspath(os.path.expanduser(name)) for name in named if isinstance(name, str)}
        return file in paths and os.path.exists(file)

    @property
    def record(self) -> dict[str, Any]:
        """What run.json says of it from the start."""
        return {"of": _resolved(self._origin.folder), "overrides": self._overrides}

    def check_destination(self, out: Folder) -> None:
        """Refuses a folder in which it would change its origin, or find results that it did not compute."""
        places = [_resolved(folder) for folder in (out, self._origin.folder)]
        if any(f"{inner}/".startswith(f"{outer}/") for inner, outer in (places, places[::-1])):
            raise UserError(
                f"A repeat leaves {self._origin.folder.location} as it is. Give --out a new folder "
                "beside it. To resume that run, run its job."
            )
        if out.exists("run.json"):
            is_used = read_run(out)["repeat"].get("of") != self.record["of"]
        else:
            is_used = any(map(out.exists, _RESULTS))
        if is_used:
            raise UserError(
                f"{out.location} holds results that a repeat would reuse. Give --out a new folder."
            )


class _ReadOnly(Folder):
    def remove(self, name: str) -> None:
        """Reading a damaged object would otherwise remove it."""
        raise PermissionError(f"{self.location} is only read.")


def load_job_or_output(job: JobLike, overrides: Sequence[str] = (), trust: bool = False) -> Job:
    """Loads a job, or that of an output, with its hub models at the commits that it used."""
    if not isinstance(job, str | os.PathLike) or not is_output(job):
        return load_job(job, overrides)
    origin = Output(job)
    origin.folder = _ReadOnly(origin.folder.location)
    overrides = [overrides] if isinstance(overrides, str) else overrides
    keys = _at_commits(overridden(origin.run["job"], overrides), origin.run)
    # Validating a job imports its classes, so this comes first.
    needed = consent.job_permissions(keys)
    if trust:
        consent.grant(needed)
    consent.require(needed, f"Repeating {origin.folder.location}", "trust=True")
    return RepeatedJob.of(origin, load_job(keys), overrides)


def _at_commits(keys: Mapping[str, Any], run: Run) -> dict[str, Any]:
    """Fixes each model and adapter's base at its commit, unless an override has changed which one it is."""
    commits = {}
    for label, specs in grouped(models_among(run["job"]), lambda spec: spec.label).items():
        for key in _REVISIONS:
            revision = str(run["models"].get(label, {}).get(key))
            asked = {_asked(spec, key) for spec in specs}
            if _COMMIT.fullmatch(revision) and len(asked) == 1:  # A label's record holds only one.
                commits[asked.pop()] = revision

    def pinned(entry: Any, _: str) -> Any:
        with suppress(ValueError):  # `judge: false` is no model, and validation reports any mistake.
            spec = ModelSpec.model_validate(entry)
            if own := {key: commit for key in _REVISIONS if (commit := commits.get(_asked(spec, key)))}:
                return as_mapping(entry) | own
        return entry

    return with_entries(keys, MODEL_KEYS, pinned)


def _asked(spec: ModelSpec, key: str) -> tuple[str | None, ...]:
    """What decides the commit under this key."""
    return spec.name, spec.revision, *((spec.base, spec.base_revision) if key == "base_revision" else ())


def _resolved(folder: Folder) -> str:
    return os.path.realpath(folder.path()) if folder.is_local else posixpath.normpath(folder.path())
