"""Calendar dates in text that is `folded`. Nothing is guessed: a text has all its readings."""

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import babel
from babel import dates as calendars

_ERAS = {"明治": 1868, "大正": 1912, "昭和": 1926, "平成": 1989, "令和": 2019}
_ERAS |= dict(zip("mtshr", list(_ERAS.values()), strict=True))
_LANGUAGES = ("pt", "nl", "it", "es", "fr", "de", "en_GB", "en")
_CENTURY_TURNS = 70  # A year of two digits is from 1970 to 2069.

_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?", r"(?P<year>\d{4}|\d\d)"
_NAME, _GAP = r"(?P<name>[^\W\d_]{3,})\.?", r"(?:,? | de | of |[./,-] ?)?"
_PATTERNS = [
    re.compile(rf"(?<![a-z\d])(?<!\d[./-]){pattern}(?![\d]|[./-]\d)")
    for pattern in (
        r"(?P<year>\d{4}) ?[./年년-] ?(?P<month>\d\d?) ?[./月월-] ?(?P<day>\d\d?)(?: ?[日일])?",
        rf"(?P<era>{'|'.join(_ERAS)}) ?(?P<year>\d\d?|元) ?[./年] ?"
        r"(?P<month>\d\d?) ?[./月] ?(?P<day>\d\d?)(?: ?日)?",
        rf"(?P<first>\d\d?)(?P<mark>[./-]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}",
        rf"{_DAY}{_GAP}{_NAME}{_GAP}{_YEAR}",
        rf"{_NAME} ?{_DAY}(?:, ?| ){_YEAR}",
    )
]


class Reading(NamedTuple):
    """`day_first` is None unless the day and the month are both numbers, before the year."""

    date: datetime.date
    day_first: bool | None = None


def find(text: str, locale: str | None = None) -> Iterator[tuple[int, int]]:
    for pattern in _PATTERNS:
        start = 0
        while found := pattern.search(text, start):
            is_date = bool(_readings(found, locale))
            if is_date:
                yield found.span()
            start = found.end() if is_date else found.start() + 1


def readings(text: str, locale: str | None = None) -> list[Reading]:
    """Of the whole text, which may end in a time of day. `01/02/2024` has two."""
    text = re.sub(r"[ t]\d\d?:\d\d[\d:.+z]*(?: ?[ap]m)?$", "", text.strip())
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    return _readings(found, locale) if found else []


@functools.cache
def day_comes_first(locale: str) -> bool | None:
    """None where dates begin with the year."""
    order = re.sub(r"[^dMy]", "", calendars.get_date_format("short", locale).pattern)
    return {"d": True, "M": False}.get(order[0])


def _readings(found: re.Match[str], locale: str | None) -> list[Reading]:
    parts = found.groupdict()
    year = 1 if parts["year"] == "元" else int(parts["year"])
    if "era" in parts:
        year += _ERAS[parts["era"]] - 1
    elif len(parts["year"]) == 2:
        year += 2000 if year < _CENTURY_TURNS else 1900
    options: list[tuple[int, int, bool | None]]
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        if len(parts["year"]) == len(parts["first"]) and locale and day_comes_first(locale) is None:
            year, options = 2000 + first, [(second, int(parts["year"]), None)]
        else:
            options = [(second, first, True), (first, second, False)]
    else:
        month = (
            _months(locale).get(_unaccented(parts["name"]), 0)
            if "name" in parts
            else parts["month"]
        )
        options = [(int(month), int(parts["day"]), None)]
    result = []
    for month, day, day_first in options:
        with contextlib.suppress(ValueError):  # No such day.
            result.append(Reading(datetime.date(year, month, day), day_first))
    # Dates with full stops have the day first, unless the locale's dates do not.
    is_settled = parts.get("mark") == "." and not (locale and day_comes_first(locale) is False)
    return result[:1] if is_settled else result


@functools.cache
def _months(locale: str | None) -> dict[str, int]:
    return {
        _unaccented(name.casefold().rstrip(".")): number
        for language in (*_LANGUAGES, *filter(None, [locale]))
        for context in babel.Locale.parse(language).months.values()
        for width in ("wide", "abbreviated")
        for number, name in context[width].items()
    }


def _unaccented(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
