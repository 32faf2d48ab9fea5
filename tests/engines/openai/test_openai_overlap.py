"""A replica's calls to a server overlap, within one limit."""

import threading
from collections import Counter
from functools import partial

import pyarrow as pa
from scripted_server import ScriptedServer
from served import KEY, numbered

from contrast_icl.core.model import ModelSpec
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.jobs.stages.evaluate_work import engine_workers
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.store import Store
from contrast_icl.workers.local import LocalRunner
from contrast_icl.workers.work import Hardware, Rows, WorkItem, WorkResult


def ask(start, batch, engine, store):
    replies = engine.generate(numbered(8, start))
    return {f"done/{start}": pa.table({"text": [reply.text for reply in replies]})}


def test_a_slow_reply_holds_up_no_later_item_and_none_is_paid_for_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    last_was_asked = threading.Event()

    def script(call):
        if call.prompt == "text 19":
            last_was_asked.set()
        return call.prompt if call.prompt != "text 7" or last_was_asked.wait(30) else "held up"

    store = Store(Folder.at(tmp_path))
    store.write("input", pa.table({"row": [0]}))
    starts = (0, 6, 12)  # Each item has two requests in common with the next.
    items = [WorkItem(partial(ask, start), (Rows("input"),), 8) for start in starts]
    events = []
    with ScriptedServer(script) as server:
        spec = ModelSpec(name="scripted", engine="openai", base_url=server.url, concurrency=4)
        group = engine_workers(resolve_model(spec, "language", Hardware(cpus=1)), items)
        LocalRunner(store).run([group], events.append)
    assert [type(event) for event in events] == [WorkResult] * 3
    for start in starts:
        assert store.read(f"done/{start}")["text"].to_pylist() == [one.prompt for one in numbered(8, start)]
    assert Counter(call.prompt for call in server.calls) == Counter(one.prompt for one in numbered(20))
    assert server.peak <= 4
