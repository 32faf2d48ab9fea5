"""Reads a folder: one saved by `datasets`, or with a file per split, or a folder or file per class."""

import json
import re
from collections import defaultdict
from pathlib import Path

from ...core.errors import UserError
from ...core.formatting import counted
from ..column_hints import ColumnHints, is_number
from ..messages import listed, quote, visible
from ..sources.hub import read_repository
from ..table import TextTable
from .arrow import read_arrow
from .files import read_file
from .label_files import CLASS_NAMES_FILE, add_labels, label_file_beside, read_class_names
from .splits import choose_split, is_split
from .text_files import read_text

_DATA_FILE = re.compile(
    r"\.(csv|tsv|txt|json|jsonl|ndjson|parquet|arrow|xlsx|pos|neg)(\.(gz|bz2|xz))?$", re.I
)
_NOT_DATA = re.compile(r"[._]|(readme|licen[cs]e|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")


def read_folder(folder: Path, hints: ColumnHints, default_split: str | None) -> TextTable:
    if (folder / "state.json").is_file():
        return _read_saved(folder)
    if hints.spec.config or _has_configurations(folder):
        return read_repository(folder, hints.spec, default_split)
    folders, files = _entries(folder)
    data = [path for path in files if _DATA_FILE.search(path.name)]
    if parallel := _parallel_files(folders, data):
        return _read_parallel_files(parallel, hints, default_split)
    if splits := _paths_by_split(folders, data, saved=(folder / "dataset_dict.json").is_file()):
        split = choose_split(list(splits), hints.spec, default_split)
        paths = splits[split]
        table = read_folder(paths[0], hints, split) if paths[0].is_dir() else _read_files(paths, hints, split)
        table.metadata |= {"split": split, "splits": list(splits)}
        return table
    if len(folders) > 1:
        return _read_class_folders(folder, folders, hints)
    if len(data) > 1 and all(_class_of(path, hints) for path in data):
        return _read_class_files(data, hints)
    if data:
        return _read_files(data, hints, default_split)
    if folders and not folders[0].is_symlink() and not hints.is_label(folders[0].name):
        return read_folder(folders[0], hints, default_split)
    if folders:
        return _read_class_folders(folder, folders, hints)
    raise UserError(f"{folder} holds no data. Name a file, or a folder with a folder per class or split.")


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Lists the folders and the files in natural order (2 before 10), the same on every file system."""
    paths = sorted(
        (path for path in folder.iterdir() if not _NOT_DATA.match(path.name)),
        key=lambda path: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), path.name), path.name),
    )
    return [path for path in paths if path.is_dir()], [path for path in paths if path.is_file()]


def _has_configurations(folder: Path) -> bool:
    card = folder / "README.md"
    return card.is_file() and bool(re.match(rb"---\r?\n(?:(?!---).*\n)*?configs:", card.read_bytes()))


def _paths_by_split(folders: list[Path], files: list[Path], saved: bool) -> dict[str, list[Path]]:
    if found := {path.name: [path] for path in folders if saved or is_split(path.name)}:
        return found
    splits = defaultdict(list)
    for path in files:
        stem = _DATA_FILE.sub("", path.name)
        names = [part for part in re.split(r"[-. ]", stem) + stem.split("_") if is_split(part)]
        if names:
            splits[names[0]].append(path)
    return splits


def _parallel_files(folders: list[Path], files: list[Path]) -> dict[Path, Path]:
    """Maps each file of texts to its file of labels, if the folder's data is nothing else."""
    found = {path: labels for path in files if (labels := label_file_beside(path))}
    others = {path.name for path in files if path not in found and path not in found.values()}
    has_splits = any(is_split(path.name) for path in folders)
    return {} if has_splits or others - {CLASS_NAMES_FILE} else found


def _read_parallel_files(files: dict[Path, Path], hints: ColumnHints, default_split: str | None) -> TextTable:
    names = {re.sub(r"[._-]?labels?$", "", labels.stem): path for path, labels in files.items()}
    splits = {}
    for name, path in names.items():
        split = next(filter(is_split, [name, *re.split(r"[-._ ]", name)]), name)
        splits[name if split in splits else split] = path
    metadata = {}
    path = next(iter(files))
    if len(files) > 1 or all(map(is_split, splits)):
        split = choose_split(list(splits), hints.spec, default_split)
        path = splits[split]
        metadata = {"split": split, "splits": list(splits)}
    spec = hints.spec.model_copy(update={"name": str(path), "label_file": str(files[path])})
    table = add_labels(_read_files([path], hints.for_entry(spec), None), spec)
    table.metadata |= metadata
    table.notes.append(f"Took the labels from {quote(files[path].name)}, line for line.")
    if (mapping := path.with_name(CLASS_NAMES_FILE)).is_file():
        table.classes[len(table.names) - 1] = read_class_names(mapping, spec)
    return table


def _read_saved(folder: Path) -> TextTable:
    try:
        parts = json.loads((folder / "state.json").read_bytes())["_data_files"]
        paths = [folder / Path(part["filename"]).name for part in parts]
    except (ValueError, KeyError, TypeError):
        paths = []
    if not paths:
        raise UserError(f"{folder / 'state.json'} names no data. Run `save_to_disk` again.")
    table = read_arrow(paths)
    table.metadata["format"] = "saved datasets folder"
    return table


def _read_files(paths: list[Path], hints: ColumnHints, default_split: str | None) -> TextTable:
    if len(paths) == 1:
        table = read_file(paths[0], hints, default_split)
        table.metadata["file"] = visible(paths[0].name, 255)
        return table
    if not all(path.suffix.lower() in (".parquet", ".arrow") for path in paths):
        names = listed(quote(path.name) for path in paths)
        raise UserError(f"{paths[0].parent} holds several data files ({names}). Name the one you mean.")
    table = read_arrow(paths)
    table.notes.append(
        f"Joined {counted(len(paths), 'file')}: {listed((visible(p.name) for p in paths), 3)}."
    )
    return table


def _read_class_folders(root: Path, folders: list[Path], hints: ColumnHints) -> TextTable:
    table = TextTable(["text", "label"], [[], []], [], "file", {"format": "a folder per class"})
    places = []
    guesses = []
    for folder in folders:
        if folder.name in _UNLABELLED:
            table.notes.append(f"Ignored the folder {quote(folder.name)}, whose texts have no labels.")
            continue
        inner, files = _entries(folder)
        if other := inner or [p for p in files if _DATA_FILE.search(p.name) and ".txt" not in p.name.lower()]:
            raise UserError(
                f"{root} is not a folder per class with one text file per example: it holds {other[0]}. "
                "Name the file or the folder that you mean."
            )
        for path in files:
            text = read_text(path, hints.spec)
            places.append(visible(f"{folder.name}/{path.name}", 255))
            guesses += [f"{places[-1]}: {note}" for note in text.notes]
            table.columns[0].append("".join(text.lines()).rstrip("\n"))
            table.columns[1].append(visible(folder.name, 255))
    table.notes += guesses[:3]
    if len(guesses) > 3:
        table.notes.append(f"The encoding of {counted(len(guesses) - 3, 'more file')} was guessed too.")
    table.places = places
    return table


def _class_of(path: Path, hints: ColumnHints) -> str | None:
    """Returns the label that a file's name gives, as in `positive.txt` or `rt-polarity.pos`."""
    label = {".txt": path.stem, ".pos": "pos", ".neg": "neg"}.get(path.suffix.lower(), "")
    return label if hints.is_label(label) and not is_number(label) else None


def _read_class_files(paths: list[Path], hints: ColumnHints) -> TextTable:
    table = TextTable(["text", "label"], [[], []], [], "line", {"format": "a file per class"})
    places = []
    for path in paths:
        text = read_text(path, hints.spec)
        label = _class_of(path, hints) or ""
        table.notes += [f"{visible(path.name)}: {note}" for note in text.notes]
        for number, line in text.filled_lines():
            places.append(f"{visible(path.name)}:{number}")
            table.columns[0].append(line.strip(" "))
            table.columns[1].append(label)
    table.places = places
    return table
