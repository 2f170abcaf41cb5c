"""Finds a Hugging Face folder, on disk, in a bucket, or by its name on the hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from udop_jax.errors import UdopError, first_line
from udop_jax.folders import location

_DESCRIPTIONS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "spiece.model",
    "vocab.json",
    "merges.txt",
)


def hugging_face_folder(
    source: str, weight_patterns: Sequence[str] = (), extras: Sequence[str] = ()
) -> Path:
    """Contacts the hub only for `owner/name` where `owner` is no local folder.

    Of `weight_patterns`, only the first that matches any file is downloaded, with `extras`.
    """
    path = location(source)
    if path.exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) or path.parent.is_dir():
        raise UdopError(
            f"{source}: no such folder (a name on the hub looks like google-t5/t5-small)"
        )

    import huggingface_hub  # Slow to import, and most runs never need it.

    try:
        for pattern in weight_patterns or _DESCRIPTIONS[:1]:
            patterns = [*_DESCRIPTIONS, *extras, pattern]
            path = Path(huggingface_hub.snapshot_download(source, allow_patterns=patterns))
            if any(path.glob(pattern)):
                break
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise UdopError(
            f"{source}: no such folder. Nor did the hub serve it, which said: {cause}"
        ) from error
    return path
