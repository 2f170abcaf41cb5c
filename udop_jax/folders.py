"""Paths on disk or in a bucket, and outputs that appear whole or not at all."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from etils import epath

from udop_jax.errors import UdopError, writing


def is_remote(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).startswith("gs://")


def location(path: str | os.PathLike[str]) -> Path:
    """For `gs://`, it is etils' path, which has those methods of pathlib's that are used here."""
    if is_remote(path):
        return cast(Path, epath.Path(path))
    if "://" in os.fspath(path):
        raise UdopError(f"{path}: neither a local path nor one on gs://")
    return Path(path).expanduser()


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def own_cache(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "udop-jax", name).expanduser()


def remove_folder(folder: Path) -> None:
    if is_remote(folder):
        epath.Path(folder).rmtree()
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
    work.mkdir(parents=True)
    try:
        yield work
    finally:
        remove_folder(work)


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
            epath.Path(work, destination.name).copy(destination, overwrite=True)
        return
    if destination.is_dir():
        raise UdopError(f"{destination}: is a folder; give a file's name")
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(
        f".partial-{os.getpid()}-{threading.get_ident()}-{destination.name}"
    )
    try:
        with writing(destination):
            yield partial
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
