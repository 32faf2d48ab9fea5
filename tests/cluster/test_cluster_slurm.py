"""slurm.sbatch under a real one-node Slurm, in a network namespace that has only loopback."""

import ipaddress
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from cluster_jobs import COMMAND, SUPPORT, Trial

import contrast_icl

pytestmark = pytest.mark.slow
# When `unshare` ends, so does every process in its PID namespace.
ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def folder():
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "strace", "ip", "unshare")
    if not all(map(shutil.which, programs)) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs Slurm, munge, strace, iproute2 and the right to make namespaces")
    with tempfile.TemporaryDirectory(prefix="sl", dir="/tmp") as name:  # Short, for the sockets in it.
        yield Path(name)


def test_the_script_runs_a_job_with_memory_and_the_users_home(folder, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
    home = folder / "home"
    (home / ".aws").mkdir(parents=True)
    (home / ".aws/credentials").write_text("made up")
    trial = Trial(folder, os.environ)
    trial.write(models=[trial.model(engine="gated_engine:HomeEngine", replicas=1)], shots=2, seeds=0)
    environment = os.environ | {
        "HOME": str(home),
        "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(SUPPORT),
        "RAY_TMPDIR": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_metrics_collection": "0",
    }
    traced = ["strace", "-D", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "trace"]
    sbatch = [SUPPORT / "local_slurm.sh", "--nodes=1", "--cpus-per-task=2"]
    job = [SUPPORT.parents[1] / "cluster/deploy/slurm.sbatch", "job.yaml", "--out", trial.out]
    done = subprocess.run([*ISOLATED, *traced, *sbatch, *job], cwd=folder, env=environment, timeout=480)
    assert done.returncode == 0, "\n".join(log.read_text()[-3000:] for log in folder.glob("*.log"))

    assert "mem=12G" in (folder / "job.txt").read_text()
    (replica,) = (one for one in contrast_icl.load(trial.out).run["replicas"] if one["stage"] == "evaluate")
    assert (replica["secret"], replica["step"]) == ("made up", "0") and replica["gpu_ids"] in set("0123")
    left = {str(path.relative_to(home)) for path in home.rglob("*")}
    assert left >= {".aws/credentials", ".cache/compiled"} and "ray_bootstrap_config.yaml" not in left
    trace = (folder / "trace").read_text()
    addresses = set(re.findall(r'connect\(.*(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))
    assert "htons(20001)" in trace, "the trace reaches Ray's processes"
    addresses.discard("0.0.0.0")  # This machine, as slurmctld calls srun back.
    assert [address for address in addresses if not ipaddress.ip_address(address).is_loopback] == []
    trial.assert_as_undisturbed([trial.model()])
