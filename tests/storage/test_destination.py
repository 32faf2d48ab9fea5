import os

import pytest

from contrast_icl import UserError, run
from contrast_icl.storage.destination import Destination


def write(path, content, command="predict", force=False):
    Destination.of(path, command, force).write("", content)


def test_a_command_replaces_only_what_it_wrote_there_and_nobody_changed(tmp_path):
    path = tmp_path / "a.csv"
    write(path, b"first")
    write(path, b"second")
    copy = tmp_path / "copy.csv"
    copy.write_bytes(b"second")
    for place, command in ((path, "export"), (copy, "predict")):
        with pytest.raises(UserError, match="--force"):
            write(place, b"third", command)
    path.write_bytes(b"first")  # The user has put an older result back.
    with pytest.raises(UserError, match="--force"):
        write(path, b"third")
    assert (path.read_bytes(), copy.read_bytes()) == (b"first", b"second")
    write(path, b"third", force=True)
    assert path.read_bytes() == b"third" and sorted(tmp_path.iterdir()) == [path, copy]


def test_a_failure_midway_leaves_the_old_file_which_is_still_the_commands_own(tmp_path):
    def fill(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    write(tmp_path / "a", b"whole")
    with pytest.raises(UserError, match=r"Cannot write .*No space left"):
        Destination.of(tmp_path / "a", "predict").stream("", fill)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]
    write(tmp_path / "a", b"next")


def test_of_several_files_none_is_written_if_one_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UserError, match=r"README.md would be replaced"):
        Destination.of(tmp_path, "export").write_all({"data": b"rows", "README.md": b"card"})
    assert os.listdir(tmp_path) == ["README.md"]


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", b"rows")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"rows"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_only_an_ordinary_file_is_replaced_even_by_force(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "pipe", "is no ordinary file")):
        with pytest.raises(UserError, match=message):
            write(path, b"rows", force=True)


def test_without_a_writable_home_a_file_is_written_and_then_counts_as_the_users(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    write(tmp_path / "a", b"first")
    write(tmp_path / "a", b"first")
    with pytest.raises(UserError, match="--force"):
        write(tmp_path / "a", b"second")


def test_a_users_status_file_is_not_taken_for_a_lock(tmp_path):
    (tmp_path / "status.json").write_text('{"mine": true}')
    with pytest.raises(UserError, match=r"status.json that no job wrote"):
        run("demo", tmp_path, local=True)
    assert (tmp_path / "status.json").read_text() == '{"mine": true}'
