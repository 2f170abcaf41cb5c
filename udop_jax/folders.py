"""Output files and folders that appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from udop_jax.errors import UdopError


def check_unused(destination: Path) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UdopError(f"{destination}: already exists; remove it or choose another name")


@contextlib.contextmanager
def new_folder(destination: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which takes the destination's name if all goes well."""
    check_unused(destination)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{destination.name}-", dir=destination.parent
    ) as work:
        yield Path(work, destination.name)
        Path(work, destination.name).rename(destination)


@contextlib.contextmanager
def new_file(destination: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which replaces the destination if all goes well."""
    if destination.is_dir():
        raise UdopError(f"{destination}: is a folder; give a file's name")
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".partial-{destination.name}")
    try:
        yield partial
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
