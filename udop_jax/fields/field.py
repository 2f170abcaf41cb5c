"""A field's type decides when two spellings are one value, and where a value stands on a page."""

import dataclasses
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
    """

    name: str
    type: FieldType = "text"
    locale: str | None = None
    group: str | None = None
    day_first: bool | None = None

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
        orders = self.date_orders(page) if page else set()
        day_first = orders.pop() if len(orders) == 1 else self.day_first
        return None if day_first is None else values[not day_first]

    def date_orders(self, page: PageText) -> set[bool]:
        """Those that the page's dates prove, by having a day above 12."""
        found = (dates.readings(page.folded[a:b], self.locale) for a, b in self.candidates(page))
        return {own[0].day_first for own in found if len(own) == 1 and own[0].day_first is not None}

    def candidates(self, page: PageText) -> list[Span]:
        """Everything on the page that is of this type, unless that is text."""
        if self.type == "text":
            return []
        found = (
            dates.find(page.folded, self.locale)
            if self.type == "date"
            else amounts.find(page.folded)
        )
        return sorted({Span(*own) for own in found})

    def places(self, value: str, page: PageText) -> list[Span]:
        """Wherever the value is printed, in any spelling. Only text may be a little wrong."""
        if self.type == "text":
            return page.matches(value) or list(filter(None, [page.nearest(value)]))
        return [
            s for s in self.candidates(page) if value in self.readings(page.folded[s.start : s.end])
        ]

    def comparable(self, value: str) -> str:
        """Text is compared without case and spaces."""
        return folded(value).replace(" ", "") if self.type == "text" else value


def plain_amount(amount: Decimal) -> str:
    return f"{amount.normalize() + 0:f}"
