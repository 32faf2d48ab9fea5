"""Being connected to Ray: a private one that lives as long as the job, or a cluster that is joined."""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
import ray.exceptions

from ..core.errors import JobFailed, UserError
from ..workers.work import Hardware
from . import internals
from .dependencies import RuntimeDependencies
from .watchdog import watched

_PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds every port to loopback.
    "RAY_worker_niceness": "0",
    # Workers started ahead of time lack the job's environment, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_ADDRESS": None,
    "RAY_JOB_CONFIG_JSON_ENV_VAR": None,
}
_OBJECT_STORE_BYTES = 1 << 30
_LONGEST_TEMP_FOLDER = 24  # A socket's path has room for 103 bytes, and Ray takes most of them.


@contextmanager
def embedded(hardware: Hardware, log_dir: Path) -> Iterator[None]:
    """Starts a private Ray on this machine's loopback, which contacts nothing else."""
    temp = tempfile.gettempdir()
    parent = temp if len(temp) <= _LONGEST_TEMP_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="icl", dir=parent, ignore_cleanup_errors=True) as home:
        # Without this file in its HOME, Ray's head asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        workers = {
            "HOME": str(Path.home()),
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "VLLM_HOST_IP": "127.0.0.1",
        }
        head = {
            **_PRIVATE_RAY,
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Other users of this machine can reach its loopback.
        }
        with ExitStack() as stack:
            internals.forget_token()
            stack.callback(internals.forget_token)
            stack.callback(_keep_logs, Path(home, "session_latest", "logs"), log_dir / "ray")
            try:
                with internals.environment(head), internals.start_settings(loopback=True):
                    stack.enter_context(
                        _connected(
                            address="local",
                            num_cpus=int(hardware.cpus),
                            num_gpus=int(hardware.gpus),
                            include_dashboard=False,
                            object_store_memory=_OBJECT_STORE_BYTES,
                            runtime_env={"env_vars": workers},
                            _temp_dir=home,
                        )
                    )
            except Exception as error:
                raise JobFailed(f"Ray did not start: {error}\nSee {log_dir}, or run with --local.") from error
            with watched(internals.started_pids(), home):
                yield


@contextmanager
def joined(address: str, dependencies: RuntimeDependencies) -> Iterator[None]:
    """Joins a running cluster, and sends its workers this package and the user's classes."""
    _check_address(address)
    with ExitStack() as stack:
        runtime_env = None
        if "py_modules" not in internals.job_runtime_env():  # Ray would refuse a second list.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            runtime_env = {"py_modules": [str(path) for path in dependencies.stage_code(folder)]}
        try:
            with internals.start_settings(loopback=False):
                stack.enter_context(_connected(address=address, runtime_env=runtime_env))
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise UserError(
                f"Cannot join Ray at {address}: {str(error).strip()}\n"
                "`run --address` works on a node of the cluster. From elsewhere, use `contrast-icl submit`."
            ) from error
        yield


@contextmanager
def quiet() -> Iterator[None]:
    """Sends what Ray would print to the job's log, and keeps Ray Data from gathering usage statistics."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.data")]
    before = [(logger.handlers, logger.propagate, logger.level) for logger in loggers]
    for logger in loggers:
        logger.handlers = [logging.NullHandler()]
        logger.propagate = True
        logger.setLevel(logging.INFO)
    try:
        no_statistics = internals.environment({"RAY_DATA_USAGE_DISABLED": "1"})
        with no_statistics, internals.raylet_messages_logged(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        for logger, (handlers, propagate, level) in zip(loggers, before, strict=True):
            logger.handlers = handlers
            logger.propagate = propagate
            logger.setLevel(level)


def _keep_logs(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    with suppress(OSError):
        target.mkdir()
        for file in source.iterdir():
            if file.is_file() and file.stat().st_size:
                shutil.copy(file, target)


def _check_address(address: str) -> None:
    """Refuses an address where nothing listens. Ray itself would try it for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise UserError(
            f"--address takes `auto` or the head's HOST:PORT (usually port 6379), not {address}. "
            "For a dashboard's URL, use `contrast-icl submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"No Ray answers at {address}: {error}. Check --address with `ray status`.") from None


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    on_terminate = signal.getsignal(signal.SIGTERM)
    on_exception = sys.excepthook
    try:
        try:
            ray.init(configure_logging=False, log_to_driver=False, **options)
        finally:
            if on_terminate is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)
        yield
    finally:
        ray.shutdown(wait_for_processes=True)
        sys.excepthook = on_exception
