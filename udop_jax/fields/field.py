"""A field's type decides when two spellings are one value, and where a value stands on a page."""

import dataclasses
import itertools
import re
from decimal import Decimal
from typing import Literal

from udop_jax.fields import amounts, dates
from udop_jax.fields.text import PageText, Span, folded

FieldType = Literal["text", "date", "amount"]


@dataclasses.dataclass(frozen=True)
class Field:
    """Values are strings: a date in ISO's form, an amount in plain digits, or the text itself.

    Attributes:
        locale: Such as `de_DE`: it adds month names, and settles `1.234`.
        group: The list, such as the line items, of whose records this is a column.
        day_first: How `01/02/2024` is read, where its page has no date that tells.
        repeats: Whether a document may have several values of it.
    """

    name: str
    type: FieldType = "text"
    locale: str | None = None
    group: str | None = None
    day_first: bool | None = None
    repeats: bool = False

    @property
    def path(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name

    def readings(self, text: str) -> list[str]:
        """All the values that the text may spell."""
        if self.type == "date":
            return [own.date.isoformat() for own in dates.readings(folded(text), self.locale)]
        if self.type == "amount":
            return list(map(plain_amount, amounts.readings(folded(text), self.locale)))
        return [text]

    def value(self, text: str, page: PageText | None = None) -> str | None:
        """None if the text is not of this type, or is a date that may be read in two ways."""
        values = self.readings(text)
        if self.type != "date" or len(set(values)) < 2:
            return next(iter(values), None)
        orders = self._date_orders(_form(text), page) if page else set()
        day_first = orders.pop() if len(orders) == 1 else self.day_first
        return None if day_first is None else values[not day_first]

    def _date_orders(self, form: str, page: PageText) -> set[bool]:
        """Those that the page's dates of the same form prove, by having a day above 12."""
        texts = (page.folded[start:end] for start, end in self._candidates(page))
        found = (dates.readings(text, self.locale) for text in texts if _form(text) == form)
        return {own[0].day_first for own in found if len(own) == 1 and own[0].day_first is not None}

    def _index(self, page: PageText) -> dict[str, list[Span]]:
        """The page's dates or amounts, by value."""
        if (key := (self.type, self.locale)) not in page.indexes:
            text, index = page.folded, page.indexes.setdefault(key, {})
            found = dates.find(text, self.locale) if self.type == "date" else amounts.find(text)
            for start, end in sorted(set(found)):
                for value in set(self.readings(text[start:end])):
                    index.setdefault(value, []).append(Span(start, end))
        return page.indexes[key]

    def _candidates(self, page: PageText) -> set[Span]:
        return set() if self.type == "text" else set(itertools.chain(*self._index(page).values()))

    def around(self, span: Span, page: PageText) -> Span:
        """The date or amount that the span is a part of, if any."""
        whole = (c for c in self._candidates(page) if c.start <= span.start and span.end <= c.end)
        return min(whole, key=lambda own: own.end - own.start, default=span)

    def nearest(self, span: Span, page: PageText) -> Span:
        """The date or amount that shares the most with the span, if any does."""

        def shared(own: Span) -> tuple[int, int]:
            return min(own.end, span.end) - max(own.start, span.start), own.start - own.end

        touching = (own for own in self._candidates(page) if shared(own)[0] > 0)
        return max(touching, key=shared, default=span)

    def places(self, value: str, page: PageText) -> list[Span]:
        """Wherever the value is printed, in any spelling. Only text may be a little wrong."""
        if self.type == "text":
            return page.matches(value) or list(filter(None, [page.nearest(value)]))
        if self.type == "amount" and re.fullmatch(r"-?\d+\.\d*0", value):
            value = plain_amount(Decimal(value))
        return self._index(page).get(value, [])

    def places_of_label(self, text: str, page: PageText) -> list[Span]:
        """Like `places`, for a value in any spelling, such as a benchmark's."""
        return [own for value in self.readings(text) for own in self.places(value, page)]

    def comparable(self, value: str) -> str:
        """Text is compared without case and spaces."""
        return folded(value).replace(" ", "") if self.type == "text" else value


def plain_amount(amount: Decimal) -> str:
    return f"{amount.normalize() + 0:f}"


def _form(date: str) -> str:
    """Its separators, and the length of its year."""
    return re.sub(r"\d+(?=\D)", "", re.sub(r"\d", "0", folded(date)))
