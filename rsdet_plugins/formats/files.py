"""Finding, reading and writing files as users keep them."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from rsdet_plugins.errors import InputError

MAX_TEXT_BYTES = 2**30


def is_stray(name: str) -> bool:
    """Whether this is litter from a file manager or an archiver."""
    return name.startswith(".") or name == "__MACOSX"


def find_child(folder: Path, *candidates: str) -> Path | None:
    """The first of some relative paths that exists in `folder`, in any letter case."""
    for candidate in candidates:
        found: Path | None = folder
        for part in candidate.split("/"):
            children = sorted(found.iterdir()) if found and found.is_dir() else []
            found = next((child for child in children if child.name.lower() == part.lower()), None)
        if found:
            return found
    return None


def files_by_stem(folder: Path, suffixes: Iterable[str], nested: bool = False) -> dict[str, Path]:
    """A folder's files with these suffixes, sorted. Two files with one stem are an error."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder.")
    found: dict[str, Path] = {}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if nested and not is_stray(name)]
        for path in (Path(parent, name) for name in sorted(names) if not is_stray(name)):
            if path.suffix.lower() in suffixes and found.setdefault(path.stem, path) != path:
                raise InputError(f"{found[path.stem]} and {path} have the same name. Keep one.")
    return dict(sorted(found.items()))


@contextmanager
def parsing(path: Path | str, expected: str) -> Iterator[None]:
    """Blame the file for whatever a library's parser raises: damaged bytes can fail in any way."""
    try:
        yield
    except (InputError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{path}: not {expected}, or damaged ({error}).") from error


def check_text_size(source: object, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_TEXT_BYTES >> 30} GiB.")


def read_bytes(path: Path) -> bytes:
    check_text_size(path, path.stat().st_size)
    return path.read_bytes()


def numbered_lines(data: bytes, source: object) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with the number that an editor shows."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    for number, line_text in enumerate(re.split(r"\r\r\n|\r\n|[\r\n]", text), 1):
        if "\0" in line_text:
            raise InputError(
                f"{source}, line {number}: has NUL bytes, so it is damaged or not UTF-8."
            )
        if stripped := line_text.strip():
            yield number, stripped


def cache_root() -> Path:
    """Not beside the data, which may be shared or read-only."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("RSDET_CACHE") or user_cache / "rsdet")


def fingerprint(*paths: Path | None) -> list[int]:
    """Numbers that change when one of the files does."""
    stats = [path.stat() for path in paths if path]
    return [number for stat in stats for number in (stat.st_size, stat.st_mtime_ns)]


def prepare_folder(folder: Path) -> None:
    """Create an output folder and prove that it takes files, before the work that fills it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}).") from None


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then `path-2`, `path-3` and so on."""
    yield path
    yield from (Path(f"{path}-{number}") for number in count(2))


def new_subfolder(parent: Path, name: str) -> Path:
    """Create a folder of this name, numbered if the name is taken."""
    for path in numbered(parent / name):
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def prepare_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Name another file, or pass --overwrite.")
    prepare_folder(path.parent)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
