"""Japanese words as Juman++ finds them, which is how Waseda's RoBERTa was trained."""

import functools
import shutil
import threading
import unicodedata
from typing import Any

from udop_jax.documents.scripts import clusters, has_unspaced_letter
from udop_jax.errors import UdopError

_one_at_a_time = threading.Lock()  # It is one process, behind a pipe.


@functools.cache
def _analyser() -> Any:
    try:
        import rhoknp
    except ImportError as error:
        raise UdopError(
            "this vocabulary needs Juman++; install udop-jax's extra 'jumanpp'"
        ) from error
    if not shutil.which("jumanpp"):
        raise UdopError("this vocabulary needs the program jumanpp, of Juman++ 2.0.0-rc3")
    return rhoknp.Jumanpp()


def words(text: str) -> list[tuple[int, int, str]]:
    """Each one's start and end in the text, and its spelling in NFKC, which may be longer."""
    if not has_unspaced_letter(text):
        return [(0, len(text), text)]
    plain, sources = "", list[tuple[int, int]]()
    for cluster in clusters(text):
        own = unicodedata.normalize("NFKC", cluster[0])
        plain, sources = plain + own, sources + [cluster.span()] * len(own)
    with _one_at_a_time:
        morphemes = _analyser().apply_to_sentence(plain).morphemes
    found, start = [], 0
    for word in (own.text for own in morphemes):
        end = min(start + len(word), len(plain))
        if word.strip() and start < end:
            found.append((sources[start][0], sources[end - 1][1], plain[start:end]))
        start = end
    return found
