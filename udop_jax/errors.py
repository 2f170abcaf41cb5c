"""The error for anything that a user can put right."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UdopError(ValueError):
    """Bad input or settings. The message is one line, which the command line prints as it is."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UdopError:
    """An error for a misspelt name that offers the nearest valid one."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    hint = f"; did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    return UdopError(f"unknown {kind} '{name}'{hint}")


def first_line(error: object) -> str:
    """Of a library's message, which may run to pages."""
    return str(error).strip().partition("\n")[0][:300]


@contextlib.contextmanager
def reading(path: object, expected: str) -> Iterator[None]:
    """Turns whatever goes wrong while parsing a file into one line that names it."""
    try:
        yield
    except UdopError as error:
        raise UdopError(f"{path}: {error}") from error
    except KeyError as error:
        raise UdopError(f"{path}: not {expected}: {error} is missing") from error
    except OSError as error:
        raise UdopError(f"{path}: {error.strerror or error}") from error
    except (ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
        raise UdopError(f"{path}: not {expected}: {error}") from error


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Names the file in an error that does not, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
