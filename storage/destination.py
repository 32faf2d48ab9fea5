"""The one way to write a user's file: whole or not at all, and never over what someone else wrote."""

import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from pyarrow import fs

from ..core.errors import UserError
from .folder import Folder, partial_beside
from .user_state import forget, is_remembered, remember

_EMPTY = hashlib.sha256().hexdigest()


@dataclass(frozen=True)
class Destination(Folder):
    """A folder that a user named, or a single file under the name "".

    A file is replaced only if the same command wrote it, and it is as that command left it.
    """

    command: str
    force: bool = False

    @classmethod
    def of(cls, location: str | os.PathLike[str], command: str, force: bool = False) -> "Destination":
        return cls(Folder.at(location).location, command, force)

    def is_foreign(self, name: str, content: bytes | None = None) -> bool:
        """Whether to write `content` there would lose something that the command did not write."""
        new = None if content is None else hashlib.sha256(content).hexdigest()
        with self._explaining(name):
            return self._is_foreign(name, self._hash(name), new)

    def check(self, name: str, content: bytes | None = None) -> None:
        """Refuses now what writing would refuse later."""
        if self.is_foreign(name, content):
            raise self._refusal(name)

    def write(self, name: str, content: bytes) -> None:
        self.stream(name, lambda file: file.write(content))

    def write_all(self, files: Mapping[str, bytes]) -> None:
        """Writes none of the files if one is refused."""
        for name, content in files.items():
            self.check(name, content)
        for name, content in files.items():
            self.write(name, content)

    def stream(self, name: str, fill: Callable[[BinaryIO], object]) -> None:
        """Writes what `fill` puts in a file. What is there is checked afterwards: filling can take long."""
        with self._explaining(name):
            if not self.is_local:
                fill(content := io.BytesIO())
                with self._replacing(name, hashlib.sha256(content.getvalue()).hexdigest()):
                    super().write(name, content.getvalue())
                return
            path = self._address(name)
            with partial_beside(path) as partial:
                with open(partial, "wb") as file:
                    if os.path.isfile(path):
                        shutil.copymode(path, partial)
                    fill(file)
                with self._replacing(name, _file_hash(partial)):
                    os.replace(partial, path)

    def remove(self, name: str) -> None:
        """Removes a file that the command wrote, and leaves any other even with `force`."""
        if is_remembered(*(fact := self._fact(name, self._hash(name)))):
            super().remove(name)
            forget(*fact)

    @contextmanager
    def _replacing(self, name: str, new: str) -> Iterator[None]:
        old = self._hash(name)
        if self._is_foreign(name, old, new):
            raise self._refusal(name)
        remember(*self._fact(name, new))  # First, so that no kill leaves a file that looks like another's.
        yield
        if old != new:
            forget(*self._fact(name, old))

    def _is_foreign(self, name: str, old: str, new: str | None) -> bool:
        return not (self.force or old in (_EMPTY, new) or is_remembered(*self._fact(name, old)))

    def _hash(self, name: str) -> str:
        """Hashes what is there. An absent file counts as empty, since neither has anything to lose."""
        kind = self.filesystem.get_file_info(self.path(name)).type
        if kind == fs.FileType.NotFound:
            return _EMPTY
        if kind != fs.FileType.File:
            what = "a folder" if kind == fs.FileType.Directory else "no ordinary file"
            raise UserError(f"{self._shown(name)} is {what}. Name a file.")
        return _file_hash(self.path(name)) if self.is_local else hashlib.sha256(self.read(name)).hexdigest()

    def _fact(self, name: str, content_hash: str) -> tuple[str, ...]:
        return "wrote", self.command, self._address(name), content_hash

    def _address(self, name: str) -> str:
        """A link is followed, so that it stays a link."""
        return os.path.realpath(self.path(name)) if self.is_local else self._shown(name)

    def _shown(self, name: str) -> str:
        return f"{self.location.rstrip('/')}/{name}".rstrip("/")

    def _refusal(self, name: str) -> UserError:
        return UserError(
            f"{self._shown(name)} would be replaced, and `{self.command}` did not write it or it has changed "
            "since. Choose another name, or add --force (in Python, force=True)."
        )

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write {self._shown(name)}: {error.strerror or error}.") from error


def _file_hash(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
