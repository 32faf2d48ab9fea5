"""Small files that unpack to gigabytes, and columns that are never used."""

import gzip
import resource
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import ROWS, as_csv, load, rows_of, save

from contrast_icl.core.errors import UserError
from contrast_icl.data.describe import describe
from contrast_icl.data.readers import arrow, text_files
from contrast_icl.data.spec import DataSpec

pytestmark = pytest.mark.heavy

CAP = 2 << 30
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))


def repeated(value, rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows), [value])


def write_parquet(path, **columns):
    """Without its Arrow schema, a reader cannot tell that a column repeats one value."""
    pq.write_table(pa.table(columns), path, compression="zstd", store_schema=False)


def write_arrow(path, table, rows_per_batch=None):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, rows_per_batch)


def data_under_cap(path):
    """Runs `contrast-icl data` with 2 GiB of address space."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "contrast_icl.cli.main", "data", str(path)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
        capture_output=True,
        text=True,
    )
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def long_texts(path):
    write_parquet(path, text=repeated("good " * 20_000, 70_000), label=[0, 1] * 35_000)


def huge_texts(path):
    write_parquet(path, text=repeated("good " * 2_000_000, 700), label=[0, 1] * 350)


def many_rows(path):
    write_parquet(path, text=repeated("good", 8_000_000), label=repeated("pos", 8_000_000))


def arrow_dictionary(path):
    write_arrow(path, pa.table({"text": repeated("good " * 20_000, 70_000), "label": [0, 1] * 35_000}))


def gzip_of(megabytes):
    return lambda path: path.write_bytes(gzip.compress(b"a good film,pos\n" * (1 << 16)) * megabytes)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (long_texts, "more than 2 GiB of text"),
        (huge_texts, "more than 2 GiB of text"),
        (arrow_dictionary, "more than 2 GiB of text"),
        (many_rows, "more than fits in memory"),
        (gzip_of(2100), "more than 2 GiB of text"),
        (gzip_of(2040), "more than fits in memory"),
    ],
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_under_a_memory_cap(tmp_path, write, message):
    write(tmp_path / "small")
    code, output = data_under_cap(tmp_path / "small")
    assert code == 2 and message in output


def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch):
    write_parquet(tmp_path / "a.parquet", text=TEXTS, label=LABELS)
    monkeypatch.setattr(arrow, "MAX_ROWS", 5)
    with pytest.raises(UserError, match="has 6 rows; the limit is 5"):
        load(tmp_path / "a.parquet")


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch, form):
    """Each of the other columns is over the limit, so reading it would refuse the file."""
    rows = ROWS * 1000
    columns = {
        "embedding": [[row + i / 64 for i in range(32)] for row in range(len(rows))],
        "html": repeated("<p>" * 40, len(rows)),
        "data": [{"text": text, "page": "<p>" * 40} for text, _ in rows],
        "label": LABELS * 1000,
        "split": ["train", "test"] * 3000,
    }
    path = tmp_path / f"wide.{form}"
    write_parquet(path, **columns) if form == "parquet" else write_arrow(path, pa.table(columns), 700)
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 200_000)
    assert rows_of(load(path)) == rows[::2]
    assert rows_of(load(path, split="test")) == rows[1::2]
    assert describe(DataSpec(name=str(path)))["rows"] == len(rows[::2])
    with pytest.raises(UserError, match="the limit for one file"):
        load(path, text="html")


def test_slices_of_a_column_match_the_whole_across_files_and_row_groups(tmp_path):
    cells = [f"text {row}" for row in range(50)]
    pq.write_table(pa.table({"text": cells[:20]}), tmp_path / "0.parquet", row_group_size=7)
    pq.write_table(pa.table({"other": range(5)}), tmp_path / "1.parquet")
    write_arrow(tmp_path / "2.arrow", pa.table({"text": pa.array(cells[25:]).dictionary_encode()}), 4)
    cells[20:25] = [""] * 5
    table = arrow.read_arrow(sorted(tmp_path.iterdir()))
    for part in (slice(9), slice(5, 31), slice(None, None, 3), slice(None, None, -7), slice(60, 70)):
        assert table.columns[0][part] == cells[part]
    assert table.select_rows([40, 3, 3]).columns[0] == [cells[40], cells[3], cells[3]]
    assert table.columns[0] == cells


def test_a_file_that_is_measured_first_is_still_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_KEPT_UNMEASURED", 50)
    monkeypatch.setattr(text_files, "_CHUNK", 16)
    pq.write_table(pa.table({"text": TEXTS, "label": LABELS}), tmp_path / "a.parquet", row_group_size=1)
    assert rows_of(load(tmp_path / "a.parquet")) == ROWS
    assert rows_of(load(save(tmp_path, "a.csv.gz", gzip.compress(as_csv().encode())))) == ROWS
