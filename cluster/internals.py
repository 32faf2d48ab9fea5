"""Every use of a part of Ray that is not public, so that a new release of Ray is checked in one place.

pyproject.toml allows only the releases that the tests have seen. The public calls do not serve here:
`ray.util.state` needs the dashboard, which a private Ray does not start; `Dataset.iter_batches` cannot be
stopped from another thread; and `ray.init` has no argument for what `start_settings` changes.
"""

import inspect
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
import ray.data
from ray._private import ray_constants, state, worker
from ray._raylet import AuthenticationTokenLoader  # pyright: ignore[reportAttributeAccessIssue]

logger = logging.getLogger(__name__)
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Sets these variables, or unsets those that are None, and then puts back just these."""

    def apply(changes: Mapping[str, str | None]) -> None:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


def _hushed(connect: Callable[..., None]) -> Callable[..., None]:
    """Silences connecting. The driver's C++ half prints routine events as errors, whatever it is told."""

    def hushed(*arguments: Any, **options: Any) -> None:
        level = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
        with environment(level), open(os.dup(2), "wb") as terminal, open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            try:
                connect(*arguments, **options)
            finally:
                os.dup2(terminal.fileno(), 2)

    return hushed


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def start_settings(loopback: bool) -> Iterator[None]:
    """Adjusts Ray around `ray.init`. It reads the two constants on import, which may be long past."""
    with (
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER and not loopback),
        _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        _replaced(worker, "connect", _hushed(worker.connect)),
    ):
        yield


@contextmanager
def raylet_messages_logged() -> Iterator[None]:
    """Logs Ray's news of dead workers and nodes, which it would print whatever `log_to_driver` says."""

    def log(data: dict[str, Any], *_: object, **__: object) -> None:
        logger.warning("%s", "\n".join(data["lines"]))

    with _replaced(worker, "print_to_stdstream", log):
        yield


def started_pids() -> list[int]:
    """Returns the ids of the processes that `ray.init` started here."""
    started: Any = worker.global_worker.node
    return [info.process.pid for infos in started.all_processes.values() for info in infos]


def forget_token() -> None:
    """Makes Ray read its authentication token again. It would keep the first for good."""
    AuthenticationTokenLoader.instance().reset_cache()


def job_client(address: str) -> Any:
    """Returns a Jobs API client. Ray's own has no time limit, and lets RAY_ADDRESS overrule `address`."""
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(
                method, endpoint, timeout=(10, 15 if method == "GET" else 300), **options
            )

    with environment({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
        return Client(address)


def job_runtime_env() -> dict[str, Any]:
    """What the Ray job in which this process runs will give its workers."""
    return json.loads(os.environ.get(_JOB_CONFIG, "{}")).get("runtime_env") or {}


def forget_job_runtime_env() -> None:
    if _JOB_CONFIG in os.environ:
        os.environ[_JOB_CONFIG] = json.dumps(json.loads(os.environ[_JOB_CONFIG]) | {"runtime_env": {}})


def autoscaler_groups() -> list[tuple[dict[str, float], int]]:
    """Each kind of node that the autoscaler may start, and how many. A negative count is no limit."""
    config = state.state.get_cluster_config()
    return [(dict(group.resources), group.max_count) for group in config.node_group_configs] if config else []


def concurrent_calls(count: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the arguments of `ActorPoolStrategy` and of `map_batches` for this many calls to an actor."""
    if "max_concurrent_calls_per_actor" in inspect.signature(ray.data.ActorPoolStrategy).parameters:
        return {"max_concurrent_calls_per_actor": count}, {}
    return {}, {"max_concurrency": count}


def execute(dataset: ray.data.Dataset) -> tuple[Iterator[Any], Callable[[], None]]:
    """Starts the dataset. Returns its blocks as they come, and a function that ends its actors."""
    bundles, _, executor = dataset._execute_to_iterator()
    assert executor
    blocks = (ray.get(block) for bundle in bundles for block in bundle.block_refs)
    return blocks, lambda: executor.shutdown(force=True)


def kill_actors(class_name: str) -> None:
    driver: Any = worker.global_worker
    for name in actor_states(class_name):
        driver.core_worker.kill_actor(ray.ActorID(bytes.fromhex(name)), True)


class ActorState(NamedTuple):
    is_placed: bool
    """It has been given a node, though it may still be loading."""
    restarts: int


def actor_states(class_name: str) -> dict[str, ActorState]:
    """This job's live actors of a class, by id."""
    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    return {
        name: ActorState(actor["Address"]["NodeID"].strip("f") != "", actor["NumRestarts"])
        for name, actor in state.actors(job_id=job).items()
        if class_name in actor["ActorClassName"] and actor["State"] != "DEAD"
    }
