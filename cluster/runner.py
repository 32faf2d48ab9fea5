"""Running pools on Ray. Ray is imported and started only once there is work, or a cluster to ask."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from ..core.storage.store import Store
from ..core.work import Hardware, Notify, Pool
from ..workers.hardware import local_hardware
from .capacity import Node, admit
from .dependencies import Cargo

if TYPE_CHECKING:
    from .worker import Site


class RayRunner:
    """Uses the Ray that the caller has initialised, else the cluster at `address`, else one of its own."""

    def __init__(self, store: Store, address: str | None, log_dir: Path, cargo: Cargo | None = None) -> None:
        self._store, self._log_dir, self._cargo = store, Path(log_dir).absolute(), cargo or Cargo()
        self._address = None if address == "local" else address
        self._is_callers = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._is_embedded = not self._address and not self._is_callers
        self._session: ExitStack | None = None
        self._site: Site | None = None

    @cached_property
    def hardware(self) -> Hardware:
        if self._is_embedded:
            return local_hardware()
        from .survey import cluster_hardware

        self._connect()
        return cluster_hardware()

    def run(self, pools: Sequence[Pool], notify: Notify) -> None:
        waiting = [pool for pool in pools if pool.units]
        if not waiting:
            return
        from .flow import Events, Flow

        site = self._prepare_site()
        events: Events = SimpleQueue()
        flows: list[Flow] = []
        try:
            while waiting or flows:
                shares = admit(waiting, [flow.share for flow in flows], self._nodes())
                for index, share in sorted(shares.items(), key=lambda entry: -entry[1].gpus):
                    wider = [flow for flow in flows if flow.share.gpus > share.gpus > 0]
                    flows.append(Flow(waiting[index], share, site, events, wider))
                waiting = [pool for index, pool in enumerate(waiting) if index not in shares]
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
                    waiting = [rest for flow in cramped if (rest := flow.give_up_rest()).units]
                    flows = [flow for flow in flows if flow not in cramped]
            while not events.empty():  # The last receipts of a flow that was stopped as it finished.
                if not isinstance(event := events.get(), Flow):
                    notify(event)
        finally:
            for flow in flows:
                flow.stop()

    def close(self) -> None:
        session, self._session, self._site = self._session, None, None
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
                    stack.enter_context(session.joined(self._address, self._cargo))
                self._session = stack.pop_all()
        return self._session

    def _prepare_site(self) -> "Site":
        from .survey import shared
        from .worker import Site

        if self._site is None:
            with suppress(OSError):
                self._log_dir.mkdir(parents=True, exist_ok=True)
            session = self._connect()
            if self._is_embedded:
                self._site = Site(self._store, self._log_dir)
            else:
                credentials = self._cargo.credentials()
                token = session.enter_context(shared(self._store.output, credentials))
                self._site = Site(self._store, self._log_dir, credentials, token)
        return self._site
