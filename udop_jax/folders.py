"""Output folders that appear whole or not at all."""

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
