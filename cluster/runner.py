"""Running pools on Ray. Ray is imported and started only once there is work, or a cluster to ask."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from ..core.storage.store import Store
from ..core.work import Hardware, Notify, WorkerGroup
from ..workers.hardware import local_hardware
from .capacity import Node, admit
from .dependencies import RuntimeDependencies

if TYPE_CHECKING:
    from .worker import WorkerContext


class RayRunner:
    """Uses the Ray that the caller has initialised, else the cluster at `address`, else one of its own."""

    def __init__(
        self,
        store: Store,
        address: str | None,
        log_dir: Path,
        dependencies: RuntimeDependencies | None = None,
    ) -> None:
        self._store, self._log_dir, self._dependencies = (
            store,
            Path(log_dir).absolute(),
            dependencies or RuntimeDependencies(),
        )
        self._address = None if address == "local" else address
        self._is_callers = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._is_embedded = not self._address and not self._is_callers
        self._session: ExitStack | None = None
        self._worker_context: WorkerContext | None = None

    @cached_property
    def hardware(self) -> Hardware:
        if self._is_embedded:
            return local_hardware()
        from .survey import cluster_hardware

        self._connect()
        return cluster_hardware()

    def run(self, groups: Sequence[WorkerGroup], notify: Notify) -> None:
        waiting = [group for group in groups if group.work_items]
        if not waiting:
            return
        from .flow import Events, Flow

        worker_context = self._prepare_worker_context()
        events: Events = SimpleQueue()
        flows: list[Flow] = []
        try:
            while waiting or flows:
                shares = admit(waiting, [flow.share for flow in flows], self._nodes())
                for index, share in sorted(shares.items(), key=lambda entry: -entry[1].gpus):
                    wider = [flow for flow in flows if flow.share.gpus > share.gpus > 0]
                    flows.append(Flow(waiting[index], share, worker_context, events, wider))
                waiting = [group for index, group in enumerate(waiting) if index not in shares]
                while True:
                    for flow in flows:
                        flow.watch()
                    try:
                        event = events.get(timeout=1)
                    except Empty:
                        continue
                    if not isinstance(event, Flow):
                        notify(event)
                    elif event in flows:
                        flows.remove(event)
                        break
                if not waiting:  # Ray Data cannot raise a running pool's limit, so that takes a new start.
                    cramped = [flow for flow in flows if flow.gains_by_more(event.share.resource)]
                    waiting = [rest for flow in cramped if (rest := flow.give_up_rest()).work_items]
                    flows = [flow for flow in flows if flow not in cramped]
            while not events.empty():  # The last receipts of a flow that was stopped as it finished.
                if not isinstance(event := events.get(), Flow):
                    notify(event)
        finally:
            for flow in flows:
                flow.stop()

    def close(self) -> None:
        session, self._session, self._worker_context = self._session, None, None
        if session:
            session.close()

    def _nodes(self) -> list[Node]:
        from .survey import reachable_nodes

        return reachable_nodes()

    def _connect(self) -> ExitStack:
        from . import session

        if self._session is None:
            with ExitStack() as stack:
                stack.enter_context(session.quiet())
                if self._is_embedded:
                    stack.enter_context(session.embedded(self.hardware, self._log_dir))
                elif self._address and not self._is_callers:
                    stack.enter_context(session.joined(self._address, self._dependencies))
                self._session = stack.pop_all()
        return self._session

    def _prepare_worker_context(self) -> "WorkerContext":
        from .survey import shared
        from .worker import WorkerContext

        if self._worker_context is None:
            with suppress(OSError):
                self._log_dir.mkdir(parents=True, exist_ok=True)
            session = self._connect()
            if self._is_embedded:
                self._worker_context = WorkerContext(self._store, self._log_dir)
            else:
                credentials = self._dependencies.credentials()
                token = session.enter_context(shared(self._store.output, credentials))
                self._worker_context = WorkerContext(self._store, self._log_dir, credentials, token)
        return self._worker_context
