"""Sums of money in text that is `folded`: in lower case, with full-width forms made plain."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

import babel
from babel import numbers

_SIGNS = "".join(c for c in map(chr, range(0x20D0)) if unicodedata.category(c) == "Sc") + "\\"
_NAMES = "rp rs rm kr zł kč ft lei r$ us$ a$ c$ s$ hk$ nz$ 円 金 元 원".split()
_CODES = "usd eur gbp jpy cny chf cad aud nzd inr idr krw sek nok dkk pln".split()
_CODES += "czk huf brl mxn zar sgd hkd aed thb myr php vnd rub ils kwd".split()
_CURRENCY = "|".join(
    [*map(re.escape, sorted(_NAMES + _CODES, key=len)[::-1]), f"[{re.escape(_SIGNS)}]"]
)
_MINUS = "-\u2212\u2013△▲"

_DIGITS = dict(zip("〇一二三四五六七八九壱弐参", [*range(10), 1, 2, 3], strict=True))
_UNITS = {"十": 10, "拾": 10, "百": 100, "千": 1000}
_MYRIADS = {"万": 10**4, "萬": 10**4, "億": 10**8, "兆": 10**12}
_KANJI = "".join([*_DIGITS, *_UNITS, *_MYRIADS])

_TIGHT = r"\d+(?:[.,'\u2019]\d+)*"
_NUMBERS = (
    _TIGHT,
    r"(?<![a-z.])\.\d\d",
    r"\d{1,3}(?: \d{3})+(?:[.,]\d{1,2})?",  # On a page this may be two numbers, so both are tried.
    r"\d+(?:,\d{3})*\. \d\d",  # OCR often sees a space after the point.
    rf"(?:(?:{_TIGHT})?[{_KANJI}])+(?:{_TIGHT})?",
)
# Neither part of a word, nor of a date, a time, a code or a percentage.
_BEFORE = r"(?<![a-z\d])(?!(?<=[ $]\.)\d)(?!(?<=^\.)\d)(?<!\d[.,:/-])(?<![a-z][/-])"
_AFTER = r"(?![a-z\d%年月日])(?![.,:/-]\d)"
_PATTERNS = [
    re.compile(
        rf"{_BEFORE}(?P<open>\( ?)?(?P<minus>[{_MINUS}])?"
        rf"(?:(?:{_CURRENCY})(?:(?<=[a-z])\.)? ?)?(?P<sign>[{_MINUS}])?"
        rf"(?P<number>{number})(?P<end>[.,]?-)?"
        rf"(?: ?(?:{_CURRENCY})也?(?! ?\d))?(?(open) ?\)){_AFTER}"
    )
    for number in _NUMBERS
]


def find(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of everything that is an amount, with its sign and its currency."""
    for pattern in _PATTERNS:
        yield from (found.span() for found in pattern.finditer(text) if _readings(found, None))


def readings(text: str, locale: str | None = None) -> list[Decimal]:
    """What the whole text may mean, the likeliest first.

    Only `1.234` and `1,234` have two meanings. Money seldom has three decimals, so they are
    thousands first, unless the locale has that decimal sign and a currency with a minor unit.
    """
    found = next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _PATTERNS)), None)
    return _readings(found, locale) if found else []


def _readings(found: re.Match[str], locale: str | None) -> list[Decimal]:
    number = found["number"].replace(". ", ".")
    values = _in_kanji(number) if set(number) & set(_KANJI) else _in_digits(number, locale)
    # Accounting programs put a minus after the cents. After whole yen or marks it is only a stop.
    trails = found["end"] == "-" and bool(re.search(r"[.,]\d\d$", number))
    is_negative = found["minus"] or found["sign"] or found["open"] or trails
    return [-value if is_negative else value for value in values]


def _in_digits(number: str, locale: str | None) -> list[Decimal]:
    if number.isdecimal():
        return [Decimal(number)]
    whole, mark, last = re.split(r"(\D)(?=\d+$)", "0" * number.startswith(".") + number)
    grouped = r"[1-9]\d{0,2}(\D)(?:\d{2,3}\1)*\d{3}"
    as_thousands = [Decimal(re.sub(r"\D", "", number))] if re.fullmatch(grouped, number) else []
    if mark not in ".," or mark in whole or not (whole.isdecimal() or re.fullmatch(grouped, whole)):
        return as_thousands
    as_fraction = [Decimal(re.sub(r"\D", "", whole) + "." + last)]
    return (
        as_fraction + as_thousands if mark == _decimal_sign(locale) else as_thousands + as_fraction
    )


@functools.cache
def _decimal_sign(name: str | None) -> str | None:
    """None also where money has no fractions, as with the yen and the rupiah."""
    if name is None:
        return None
    locale = babel.Locale.parse(name)
    likely = babel.core.get_global("likely_subtags").get(locale.language, "")
    territory = locale.territory or likely.rpartition("_")[2]
    currencies = numbers.get_territory_currencies(territory)
    has_cents = all(numbers.get_currency_precision(own) and own != "IDR" for own in currencies)
    return numbers.get_decimal_symbol(locale) if has_cents else None


def _in_kanji(number: str) -> list[Decimal]:
    total = section = Decimal(0)
    pending: Decimal | None = None
    for part in re.findall(rf"{_TIGHT}|.", number):
        if part in _UNITS:
            section, pending = section + (pending or 1) * _UNITS[part], None
        elif part in _MYRIADS:
            if not (section or pending):
                return []
            total += (section + (pending or 0)) * _MYRIADS[part]
            section, pending = Decimal(0), None
        elif part in _DIGITS:
            pending = (pending or Decimal(0)) * 10 + _DIGITS[part]
        elif (pending := next(iter(_in_digits(part, None)), None)) is None:
            return []
    return [total + section + (pending or 0)]
