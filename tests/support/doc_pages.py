"""Reads the docs' Markdown pages, and runs their examples as a reader would.

A page's code blocks run from top to bottom, in a folder that looks like the root of a clone:

- Every `python` block runs, and sees the names that the blocks above it defined.
- `sh` blocks run in bash, if they stand below the comment in `RUN_COMMANDS`.
  A `cd` holds for the blocks after it.
- A block whose first line is like `# job.yaml` is first saved under that name.
- A `text` block straight after a block that ran must be part of what it printed. `...` stands for anything.
"""

import contextlib
import doctest
import io
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUN_COMMANDS = "<!-- CI runs the commands below. -->"

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^ *```\n?", re.S | re.M)
FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|yaml))\n")


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    runs: bool
    shown_output: str | None


def read_blocks(page):
    text = page.read_text()
    blocks = []
    for match in _FENCE.finditer(text):
        indent, language, code = match.groups()
        above = text[: match.start()]
        following = _FENCE.match(text[match.end() :].lstrip("\n"))
        block = Block(
            language=language,
            code=re.sub(f"(?m)^{indent}", "", code),
            line=above.count("\n") + 1,
            runs=language == "python" or (language == "sh" and RUN_COMMANDS in above),
            shown_output=following[3] if following and following[2] == "text" else None,
        )
        blocks.append(block)
    return blocks


def run_examples(page, folder):
    """Runs a page's examples in an empty folder, and fails if one fails or prints something else."""
    for samples in ("jobs/ready", "docs/tutorial"):
        shutil.copytree(ROOT / samples, folder / samples)

    names = {"__name__": "example"}
    with contextlib.chdir(folder):
        for block in read_blocks(page):
            if named := FILE_NAME.match(block.code):
                Path(named[1]).write_text(block.code)
            if not block.runs:
                continue
            where = f"{page.name}, line {block.line}"
            printed = _python(block, page, names) if block.language == "python" else _bash(block, where)
            if block.shown_output:
                assert _holds(printed, block.shown_output), f"{where} prints something else:\n{printed}"


def _python(block, page, names):
    # The blank lines make a traceback point at the page's own lines.
    code = compile("\n" * block.line + block.code, str(page), "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def _bash(block, where):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", block.code + "echo; pwd"],
        env=os.environ | {"PATH": path, "COLUMNS": "100"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{where} fails:\n{done.stdout}"
    printed, _, folder = done.stdout.removesuffix("\n").rpartition("\n")
    os.chdir(folder)
    return printed


def _holds(printed, shown):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(f"...{shown.strip().strip('.')}...", printed, flags)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", _FENCE.sub("", page.read_text()))
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in counts.items() for n in range(count)}


def broken_links(page):
    """A page's links and images that lead to no file of ours, or to no heading in it."""
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', _FENCE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(link)
    return broken
