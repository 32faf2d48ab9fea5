"""Runs `doctor`'s checks of one machine in a process of their own, since a broken library may crash it."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from ...core.errors import UserError
from .finding import Finding
from .machine import INSTALL, check_compiler, check_driver, check_versions


@dataclass(frozen=True)
class Examination:
    model: str
    requirements: list[str]
    main_versions: dict[str, str]


def examine(asked: Examination, credentials: Mapping[str, str], gpus: float) -> list[Finding]:
    with (
        tempfile.NamedTemporaryFile("r") as results,
        tempfile.NamedTemporaryFile(prefix="contrast-icl-doctor-", suffix=".log", delete=False) as log,
    ):
        ended = subprocess.run(
            [sys.executable, "-P", "-m", __name__, results.name, json.dumps([asdict(asked), gpus])],
            env={**os.environ, **credentials, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=log,
            stderr=log,
        )
        findings = [Finding(**json.loads(line)) for line in results]
    if ended.returncode:
        detail = f"the remaining checks crashed with code {ended.returncode}"
        findings.append(Finding("process", "failed", detail, f"Free some memory, or reinstall. {INSTALL}"))
    if any(finding.state == "failed" for finding in findings):
        return [*findings, Finding("log", "ok", log.name)]
    Path(log.name).unlink()
    return findings


def _run_checks(results: Path, asked: Examination, gpus: float) -> None:
    from .compute import check_engine, check_faiss

    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "versions": lambda: [check_versions(gpus, asked.requirements, asked.main_versions)],
        "driver": lambda: [check_driver(gpus)],
        "compiler": lambda: [check_compiler(find_spec("vllm") is not None)],
        "FAISS": lambda: check_faiss(gpus),
        "scores": lambda: check_engine(asked.model, gpus),
    }
    with results.open("w") as file:
        for name, check in checks.items():
            for finding in _caught(name, check):
                print(json.dumps(asdict(finding)), file=file, flush=True)


def _caught(name: str, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    try:
        return list(check())
    except UserError as error:
        detail, _, cure = str(error).partition("\n")
        return [Finding(name, "failed", detail, cure or "Name a small language model with --model.")]
    except Exception as error:
        traceback.print_exc()
        cure = f"Mend any failure above, or else reinstall. {INSTALL}"
        return [Finding(name, "failed", f"{type(error).__name__}: {error}", cure)]


if __name__ == "__main__":
    _asked, _gpus = json.loads(sys.argv[2])
    _run_checks(Path(sys.argv[1]), Examination(**_asked), _gpus)
