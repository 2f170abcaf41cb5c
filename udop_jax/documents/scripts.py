"""Scripts that put no spaces between words: Chinese, Japanese, Thai and Lao."""

import re

_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")


def is_unspaced(text: str) -> bool:
    """Whether any of its characters is of such a script."""
    return bool(_UNSPACED.search(text))
