"""What a joined cluster has or can scale to, and whether its nodes see the output."""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, TypeVar

import ray
import ray.exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..core.errors import JobFailed, UserError
from ..core.storage.folder import Folder
from ..core.work import Hardware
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
    has_vllm = _ask(with_gpus or workers, _has_vllm)
    return Hardware(
        cpus=sum(node.cpus for node in nodes),
        gpus=sum(node.gpus for node in nodes),
        gpus_per_node=max(node.gpus for node in nodes),
        has_vllm=bool(has_vllm) and all(has_vllm),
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


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))


def _workers() -> list[dict[str, Any]]:
    """Lists the nodes that can work. With none, the head stands in, as it usually has their image."""
    live = [node for node in ray.nodes() if node["Alive"]]
    return [node for node in live if _node(node["Resources"]) != Node(0)] or live


def _has_vllm() -> bool:
    return find_spec("vllm") is not None


def _ask(nodes: Sequence[Mapping[str, Any]], question: Callable[..., T], *arguments: object) -> list[T]:
    """Runs `question` on each node, and returns the answers of those that are not lost meanwhile."""
    task = ray.remote(num_cpus=0)(question)
    pending = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            *arguments
        )
        for node in nodes
    ]
    while late := ray.wait(pending, num_returns=len(pending), timeout=_PATIENCE_SECONDS)[1]:
        notice.warning("Waiting for %d of %d nodes to start a worker.", len(late), len(nodes))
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
