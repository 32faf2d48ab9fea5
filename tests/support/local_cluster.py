"""A real Ray cluster of several nodes with logical GPUs, on loopback, in a process of its own."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class LocalCluster:
    def __init__(self, dashboard=False, **head):
        self._home = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
        self.home = Path(self._home.name)
        # Without this file in its HOME, Ray's head asks the clouds' metadata addresses where it runs.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.token = secrets.token_hex(16)
        self.environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_TMPDIR": str(self.home),
        }
        own = {
            "HOME": str(self.home),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "VLLM_CACHE_ROOT": os.environ.get("VLLM_CACHE_ROOT", str(Path.home() / ".cache/vllm")),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_health_check_period_ms": "1000",
        }
        environment = {name: value for name, value in self.environment.items() if name != "CONTRAST_ICL_DATA"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            cwd=self.home,
            env=environment | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        ports = {name: free_port() for name in ("dashboard_port", "dashboard_agent_listen_port")}
        self.url = f"http://127.0.0.1:{ports['dashboard_port']}"
        self.head = self.add_node(include_dashboard=dashboard, dashboard_host="127.0.0.1", **ports, **head)
        self.address = self.head["address"]

    def add_node(self, **options):
        print(json.dumps(options), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def kill_node(self, node):
        kill_tree(node["pid"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_tree(self._process.pid)
        self._process.communicate()
        self._home.cleanup()


def kill_tree(pid):
    root = psutil.Process(pid)
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _serve():
    answers = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for line in sys.stdin:
        node = cluster.add_node(include_log_monitor=False, **json.loads(line))
        pid = node.all_processes["raylet"][0].process.pid
        print(
            json.dumps({"id": node.node_id, "pid": pid, "address": cluster.address}), file=answers, flush=True
        )


if __name__ == "__main__":
    _serve()
