"""What a joined cluster has or can scale to, and whether its nodes see the output."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, TypeVar

import ray
import ray.exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..core.errors import JobFailed, UserError
from ..core.grouping import grouped
from ..storage.folder import Folder
from ..workers.gpu import smallest_gpu_memory
from ..workers.work import Hardware, WorkerGroup
from . import internals
from .capacity import Node
from .marker import MARKER, check_marker

T = TypeVar("T")
notice = logging.getLogger("contrast_icl.notice")
_UNLIMITED_NODES = 1000
_PATIENCE_SECONDS = 30


def reachable_nodes() -> list[Node]:
    """The nodes that are up, or those that the autoscaler may start if they are more."""
    live = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    scaled = [
        _node(resources)
        for resources, count in internals.autoscaler_groups()
        for _ in range(count if count >= 0 else _UNLIMITED_NODES)
    ]
    return max(live, scaled, key=lambda nodes: (sum(n.gpus for n in nodes), sum(n.cpus for n in nodes)))


def cluster_hardware() -> Hardware:
    nodes = reachable_nodes()
    workers = _workers()
    with_gpus = [node for node in workers if node["Resources"].get("GPU")]
    answers = _ask(with_gpus or workers, _vllm_and_memory)
    return Hardware(
        cpus=sum(node.cpus for node in nodes),
        gpus=sum(node.gpus for node in nodes),
        gpus_per_node=max(node.gpus for node in nodes),
        has_vllm=bool(answers) and all(has_vllm for has_vllm, _ in answers),
        gpu_memory=min((memory for _, memory in answers), default=0),
    )


@contextmanager
def shared(output: Folder, credentials: Mapping[str, str]) -> Iterator[str]:
    """Refuse an output that some node cannot use. Gives a token by which later nodes can check too."""
    token = uuid.uuid4().hex
    output.write(MARKER, token.encode())
    try:
        for problem in _ask(_workers(), check_marker, output, token, credentials):
            if problem:
                raise UserError(problem)
        yield token
    finally:
        with suppress(OSError):
            if output.read(MARKER) == token.encode():  # Else another job has taken the output over.
                output.remove(MARKER)


def prepare_nodes(group: WorkerGroup, credentials: Mapping[str, str]) -> None:
    """Runs the group's `prepare` on each node that could hold one of its replicas. It takes no GPU."""
    fitting = [node for node in _workers() if node["Resources"].get("GPU", 0) >= group.gpus]
    _answers([_start_on(node, _with_credentials, group.prepare, credentials) for node in fitting])


def _with_credentials(task: Callable[[], None], credentials: Mapping[str, str]) -> None:
    os.environ.update(credentials)
    task()


def ask_each_kind(question: Callable[[float], T]) -> Iterator[tuple[str, T]]:
    """Runs `question` on one node of each kind, with one of its GPUs if it has any, which it is told."""
    asked = {}
    for kind, (node, *others) in grouped(_workers(), _kind).items():
        gpus = min(node["Resources"].get("GPU", 0), 1)
        name = f"{node['NodeManagerHostname']}, 1 of {1 + len(others)} nodes with {kind}"
        asked[name] = _start_on(node, question, gpus, num_gpus=gpus)
    for name, pending in asked.items():
        while not ray.wait([pending], timeout=6 * _PATIENCE_SECONDS)[0]:
            notice.warning("Still waiting for %s. It needs a GPU that no job is using.", name)
        if not (answers := _answers([pending])):
            raise JobFailed(f"Lost {name}. See `ray status`, and try again.")
        yield name, answers[0]


def _kind(node: Mapping[str, Any]) -> str:
    resources = node["Resources"]
    cards = [name.partition(":")[2] for name in resources if name.startswith("accelerator_type:")]
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} {' '.join([*cards, 'GPUs'])}"


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))


def _workers() -> list[dict[str, Any]]:
    """Lists the nodes that can work. With none, the head stands in, as it usually has their image."""
    live = [node for node in ray.nodes() if node["Alive"]]
    return [node for node in live if _node(node["Resources"]) != Node(0)] or live


def _vllm_and_memory() -> tuple[bool, int]:
    return find_spec("vllm") is not None, smallest_gpu_memory()


def _ask(nodes: Sequence[Mapping[str, Any]], question: Callable[..., T], *arguments: object) -> list[T]:
    """Runs `question` on each node, and returns the answers of those that are not lost meanwhile."""
    pending = [_start_on(node, question, *arguments) for node in nodes]
    while late := ray.wait(pending, num_returns=len(pending), timeout=_PATIENCE_SECONDS)[1]:
        notice.warning("Waiting for %d of %d nodes to start a worker.", len(late), len(nodes))
    return _answers(pending)


def _start_on(
    node: Mapping[str, Any], task: Callable[..., Any], *arguments: object, num_gpus: float = 0
) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    placed = ray.remote(_call).options(num_cpus=0, num_gpus=num_gpus, scheduling_strategy=there)
    return placed.remote(task, *arguments)


def _call(task: Callable[..., T], *arguments: object) -> T:
    return task(*arguments)


def _answers(pending: Sequence[Any]) -> list[Any]:
    answers = []
    for answer in pending:
        try:
            answers.append(ray.get(answer))
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            raise JobFailed(
                f"A node cannot run this package: {str(error).strip().splitlines()[-1]}\n"
                "Install contrast-icl, which brings its dependencies, on every node."
            ) from error
        except ray.exceptions.RayError:
            continue
    return answers
