"""A file that the driver writes and each node must find, which shows that they share the output."""

import os
import socket
import time
import uuid
from collections.abc import Mapping

from ..core.errors import UserError
from ..storage.folder import Folder

MARKER = "store/.shared"
_TRIES = 6


def check_marker(output: Folder, token: str, credentials: Mapping[str, str]) -> str | None:
    """Returns why this node cannot use the output, or None if it can."""
    os.environ.update(credentials)
    reason = "it sees another folder of that name"
    for _ in range(_TRIES):  # A network file system may be a moment behind.
        try:
            if output.read(MARKER) == token.encode():
                trial = f"{MARKER}-{uuid.uuid4().hex}"
                output.write(trial, b"")
                output.remove(trial)
                return None
        except FileNotFoundError:
            reason = "the driver's files are not there"
        except (OSError, UserError) as error:
            reason = str(error)
        time.sleep(0.5)
    return (
        f"The node {socket.gethostname()} cannot use the output {output.location}: {reason}.\n"
        "Give --out a folder that every node mounts at the same path, or an s3:// address."
    )
