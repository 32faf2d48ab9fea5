"""The deployment files, as far as they can be checked without Docker, Kubernetes, a cloud or Slurm."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from command_line import parse

from contrast_icl import UserError, load_job
from contrast_icl.cluster.capacity import Node, admit
from contrast_icl.core.work import Pool
from contrast_icl.jobs import parcel

ROOT = Path(__file__).parent.parent


def test_the_dockerfile_installs_an_extra_that_exists():
    text = (ROOT / "cluster/Dockerfile").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    copied, installed = re.search(r'COPY \. (\S+)\nRUN pip install .*"(\S+)"', text).groups()
    assert installed in {f"{copied}[{extra}]" for extra in project["optional-dependencies"]}
    assert json.loads(text.rpartition("CMD")[2])[0] in project["scripts"]


def test_the_rayjob_runs_a_real_job_on_a_volume_that_every_pod_mounts():
    spec = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())["spec"]
    given = parse(shlex.split(spec["entrypoint"])[1:])
    assert load_job(given["job"]).models and given["address"] == "auto"
    for group in (spec["rayClusterSpec"]["headGroupSpec"], *spec["rayClusterSpec"]["workerGroupSpecs"]):
        (container,), (volume,) = (group["template"]["spec"][key] for key in ("containers", "volumes"))
        (mount,) = container["volumeMounts"]
        assert mount["name"] == volume["name"] and given["out"].startswith(mount["mountPath"])


def test_the_autoscaler_file_passes_rays_own_validation():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster/autoscaler.yaml").read_text()))
    validate_config(config)
    assert "--head" in config["head_start_ray_commands"][-1] and not config["head_setup_commands"]
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})


def test_the_slurm_script_starts_a_head_and_workers_and_passes_on_the_exit_code(tmp_path):
    """Slurm and what it would start are scripts that note their arguments, for the real parsers to read."""
    from ray.scripts.scripts import start

    programs = {
        "scontrol": "printf 'one\\ntwo\\nthree\\n'",
        "srun": 'echo "$(ls "$HOME")" "$@" >> srun.log',
        "python": 'until [ "$1" != - ] || [ "$(wc -l < srun.log)" = 3 ]; do sleep 0.1; done; echo token',
        "contrast-icl": 'printf "%s\\n" "$@" > job.log; exit 3',
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"JOB_NODELIST": "n", "JOB_ID": "123", "CPUS_PER_TASK": "8", "GPUS_ON_NODE": "4"}
    environment = {f"SLURM_{name}": value for name, value in slurm.items()}
    (tmp_path / "home").mkdir()
    environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path / "home")}
    script = ["bash", ROOT / "cluster/slurm.sbatch", "my job.yaml", "--out", "out"]
    assert subprocess.run(script, cwd=tmp_path, env=environment).returncode == 3
    lines = (tmp_path / "srun.log").read_text().splitlines()
    started = [start.make_context("start", line.partition("ray start")[2].split()).params for line in lines]
    roles = sorted((one["head"], one["port"] or one["address"], one["num_gpus"]) for one in started)
    assert roles == [(False, "one:20123", 4)] * 2 + [(True, 20123, 4)]
    assert all(("--head" in line) == ("ray_bootstrap_config.yaml" in line) for line in lines)
    given = parse((tmp_path / "job.log").read_text().splitlines())
    assert (given["job"], given["address"]) == ("my job.yaml", "one:20123")


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([1], [6]), ([2], [2]), ([0.4], [12]), ([1, 1], [3, 3]), ([3, 3, 3], [1, 1]), ([2, 0.5], [2, 4])],
)
def test_replicas_fill_the_gpus_and_never_straddle_nodes(gpus, expected):
    pools = [Pool(str(index), print, [None] * 100, size) for index, size in enumerate(gpus)]
    assert [share.replicas for share in admit(pools, [], [Node(8, 3)] * 2).values()] == expected


def test_data_over_the_limit_is_refused_unless_the_cluster_sees_it_too(tmp_path):
    data = tmp_path / "reviews.csv"
    with data.open("wb") as file:
        file.truncate(96 << 20)
    job = load_job({"sources": str(data), "targets": str(data), "models": "m"})
    with pytest.raises(UserError, match=r"96 MB.*--shared-data"):
        parcel.pack(job, tmp_path / "with", with_data=True)
    parcel.pack(job, tmp_path / "without", with_data=False)
    assert load_job(tmp_path / "without" / "job.json") == job
    assert not list((tmp_path / "without").rglob("reviews.csv"))
