"""A local folder or an object-store prefix, in which files appear whole or not at all."""

import contextlib
import json
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from ..core.errors import UserError
from .checksum import has_valid_checksum

PARTIAL_FILES = f".{'[0-9a-f]' * 32}.partial"
"""Matches the names that `partial_beside` gives."""
_KNOWN_BY_NAME = ("store/", "predictions/", "selections/")
"""On an object store, a job takes the parquet files listed here for done, and downloads none to check."""
_PUBLISHED = re.compile(r"(predictions/[0-9a-f]{24}|selections/[^/]+-[0-9a-f]{12})\.parquet")


class DamagedFile(OSError):
    """An object whose checksum failed."""


@cache
def _open(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        return fs.LocalFileSystem(), location
    try:
        if not location.startswith("s3://"):
            return fs.FileSystem.from_uri(location)
        filesystem, path = _open_s3(location)
        # Listing the output tests the credentials, also under a policy that allows nothing else.
        is_empty = not filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        if is_empty and _is_absent(filesystem, path.partition("/")[0]):
            raise UserError(f"The bucket of {location} does not exist. Create it, or correct the name.")
        return filesystem, path
    except (pa.ArrowException, OSError) as error:
        hint = "\nCheck AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL and the key's policy."
        is_s3 = location.startswith("s3")
        raise UserError(f"Cannot open {location}: {error}{hint if is_s3 else ''}") from error


def _is_absent(filesystem: fs.FileSystem, bucket: str) -> bool:
    try:
        return filesystem.get_file_info(bucket).type == fs.FileType.NotFound
    except OSError:  # A policy that is limited to a prefix refuses HeadBucket.
        return False


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def _open_s3(location: str) -> tuple[fs.FileSystem, str]:
    """From an address alone, Arrow would ask Amazon for the bucket's region, even that of another server."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint or "?" in location:
        return fs.FileSystem.from_uri(location)
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(endpoint_override=endpoint, region=region), location.removeprefix("s3://").rstrip(
        "/"
    )


@contextlib.contextmanager
def partial_beside(path: str) -> Iterator[str]:
    """Gives a path of its own to write to, and then to move to `path`. What is left there is removed."""
    parent = posixpath.dirname(path)
    os.makedirs(parent, exist_ok=True)
    partial = f"{parent}/.{uuid.uuid4().hex}.partial"  # Parquet readers pass over names with a dot first.
    try:
        yield partial
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


@dataclass(frozen=True)
class Folder:
    """Holds only its location, so that it travels to workers without credentials."""

    location: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location)
        if "://" in text and "@" in text.split("/")[2]:
            raise UserError(
                "An output's address is logged, so it takes no key. Put that in AWS_ACCESS_KEY_ID."
            )
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)))

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open(self.location)[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def path(self, name: str = "") -> str:
        return posixpath.join(_open(self.location)[1], name).rstrip("/")

    def exists(self, name: str) -> bool:
        return self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def files(self, name: str = "", recursive: bool = False) -> list[str]:
        """Files under `name`, relative to this folder."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(name), True, recursive))
        return sorted(posixpath.relpath(info.path, self.path()) for info in found if info.is_file)

    def read(self, name: str) -> bytes:
        """A file's content. A damaged object is removed, so that the next run computes it again."""
        if self.is_local or not (name.startswith(_KNOWN_BY_NAME) and name.endswith(".parquet")):
            return self._read_once(name)
        content = self._read_settled(name, has_valid_checksum)
        if has_valid_checksum(content):
            return content
        try:
            self.remove(name)
        except OSError as error:
            raise DamagedFile(f"{self.path(name)} is damaged. Remove it with a key that may.") from error
        raise DamagedFile(f"{self.path(name)} was damaged, and has been removed.")

    def _read_once(self, name: str) -> bytes:
        with self.filesystem.open_input_file(self.path(name)) as file:
            return file.read()

    def _read_settled(self, name: str, is_whole: Callable[[bytes], bool]) -> bytes:
        """Reads until the content is whole, or the same twice.

        Arrow asks for an object's size and then for that many bytes, so one replaced in between is cut off.
        """
        previous = None
        while not is_whole(content := self._read_once(name)) and content != previous:
            previous = content
        return content

    def write(self, name: str, content: bytes) -> None:
        path = self.path(name)
        if not self.is_local:  # An object appears only once its upload is complete.
            with self.filesystem.open_output_stream(path, compression=None) as file:
                file.write(content)
            return
        with partial_beside(path) as partial:
            with open(partial, "wb") as file:
                file.write(content)
            os.replace(partial, path)

    def read_json(self, name: str) -> Any:
        return json.loads(self._read_settled(name, _is_json))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1).encode())

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def published(self, name: str) -> list[str]:
        """A job's files in `predictions` or `selections`. Their names end in a hash, unlike a user's."""
        return list(filter(_PUBLISHED.fullmatch, self.files(name)))

    def keep_only(self, name: str, wanted: Collection[str] = ()) -> None:
        """Removes the published and half-written files under `name` that are not wanted, and nothing else."""
        for file in self.files(name, recursive=True):
            is_ours = _PUBLISHED.fullmatch(file) or fnmatch(posixpath.basename(file), PARTIAL_FILES)
            if is_ours and file not in wanted:
                self.remove(file)
