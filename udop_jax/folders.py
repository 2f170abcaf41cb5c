"""Paths on disk or in a bucket, and outputs that appear whole or not at all."""

import contextlib
import fcntl
import glob
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from udop_jax.errors import UdopError, writing

_REPLACED = ".replaced"  # In a work folder. While it is there, it may be the only copy.
_MARK = ".in-use"


def is_remote(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith("gs://")


def _remote(*parts: str | os.PathLike[str]) -> Any:
    from etils import epath  # Slow to import, and `udop --help` needs this module.

    return epath.Path(*parts)


def location(path: str | os.PathLike[str]) -> Path:
    """For `gs://`, it is etils' path, which has those methods of pathlib's that are used here."""
    if is_remote(path):
        return cast(Path, _remote(path))
    if "://" in os.fspath(path):
        raise UdopError(f"{path}: neither a local path nor one on gs://")
    return Path(path).expanduser()


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def own_cache(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "udop-jax", name).expanduser()


def remove_folder(folder: Path) -> None:
    if is_remote(folder):
        _remote(folder).rmtree()
    else:
        shutil.rmtree(folder)


def check_local(path: Path) -> None:
    """pathlib turns `gs://bucket` into a local folder called `gs:`."""
    if isinstance(path, Path) and re.match(r"\w\w+:/", path.as_posix()):
        raise UdopError(f"{path.as_posix().replace(':/', '://', 1)}: must be a local path")


def check_unused(destination: Path) -> None:
    check_local(destination)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UdopError(f"{destination}: already exists; remove it or choose another name")


@contextlib.contextmanager
def work_folder(beside: Path) -> Iterator[Path]:
    """A hidden one, from which things can be renamed into place."""
    work = beside.with_name(f".{beside.name}-{uuid.uuid4().hex[:8]}")
    if is_remote(work):
        work.mkdir(parents=True)
    else:
        _remove_abandoned(beside)
        work.mkdir(0o700, parents=True)
    try:
        with contextlib.nullcontext() if is_remote(work) else _in_use(work):
            yield work
    finally:
        _remove_work(work)


def replace_folder(folder: Path, new: Path, work: Path) -> None:
    """If the new one cannot take its place, the old one is put back."""
    folder.parent.mkdir(exist_ok=True)
    old = work / _REPLACED
    try:
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    except BaseException:
        if old.exists() and not folder.exists():
            old.rename(folder)
        raise
    if old.exists():
        remove_folder(old)


def _remove_work(work: Path) -> None:
    if not (work / _REPLACED).exists():
        remove_folder(work)


@contextlib.contextmanager
def _in_use(work: Path) -> Iterator[bool]:
    """Whether the folder was free. The mark ends with the process, however that ends."""
    with (work / _MARK).open("a") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            is_free = False
        else:
            is_free = True
        yield is_free


def _remove_abandoned(beside: Path) -> None:
    """The work folders of processes that were killed, which may be as large as a dataset."""
    for mark in beside.parent.glob(f".{glob.escape(beside.name)}-{'[0-9a-f]' * 8}/{_MARK}"):
        with contextlib.suppress(OSError):
            with _in_use(mark.parent) as was_free:
                pass
            if was_free:
                _remove_work(mark.parent)


@contextlib.contextmanager
def new_folder(destination: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which takes the destination's name if all goes well."""
    check_unused(destination)
    destination = destination.resolve()
    with work_folder(destination) as work:
        yield work / destination.name
        (work / destination.name).rename(destination)


@contextlib.contextmanager
def new_file(destination: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which replaces the destination if all goes well."""
    check_local(destination)
    if is_remote(destination):  # An object appears when it is closed, and renaming would copy it.
        with tempfile.TemporaryDirectory() as work:
            yield Path(work, destination.name)
            _remote(work, destination.name).copy(destination, overwrite=True)
        return
    if destination.is_dir():
        raise UdopError(f"{destination}: is a folder; give a file's name")
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".partial-{uuid.uuid4().hex[:12]}-{destination.name}")
    try:
        with writing(destination):
            yield partial
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
