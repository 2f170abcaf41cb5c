"""Five kinds of page, each arranged at random from a few kinds of block."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence

from udop_jax.documents.synthetic import wording
from udop_jax.documents.synthetic.sheet import Sheet, width_of

LABELS = tuple("amount answer customer date due_date item number question total vendor".split())
REGIONS = ("figure", "list", "table", "text", "title")

_CAPTIONS = {
    "number": ("No.", "Number:", "Reference:", "Ref."),
    "date": ("Date:", "Issued:", "Dated"),
    "due_date": ("Due:", "Due date", "Pay by"),
    "customer": ("Bill to:", "Customer:", "Sold to"),
    "total": ("Total", "TOTAL", "Amount due", "Balance"),
}
_FORM_FIELDS: Mapping[str, Callable[[random.Random], str]] = {
    "Company": wording.company,
    "Address": wording.address,
    "Town": wording.coinage,
    "Project": wording.coinage,
    "Account": wording.code,
    "Badge": wording.code,
    "Product": wording.goods,
    "Start": lambda rng: wording.dates(rng)[0],
    "Budget": lambda rng: f"${wording.price(rng):.2f}",
    "Approved": lambda rng: rng.choice(["Yes", "No"]),
}


def _sheet(rng: random.Random, narrowest: float = 36, widest: float = 42) -> Sheet:
    width, margin = rng.uniform(narrowest, widest), rng.uniform(0.04, 0.09)
    return Sheet(width, margin * width, leading=rng.uniform(1.55, 2.0), y=rng.uniform(1.5, 4))


def _finished(sheet: Sheet, rng: random.Random) -> Sheet:
    sheet.height = max(sheet.y + rng.uniform(2, 4), sheet.width * rng.uniform(0.7, 1.3))
    return sheet


def _title(sheet: Sheet, rng: random.Random, text: str, label: str | None = None) -> None:
    align = rng.choice([0, 0, 0.5, 1])
    x = sheet.margin + align * (sheet.right - sheet.margin)
    with sheet.region("title"):
        size, bold = rng.uniform(1.15, 1.4), rng.random() < 0.5
        sheet.write(x, text, label, align=align, size=size, bold=bold)
    sheet.down(rng.uniform(1.3, 2))


def _letterhead(sheet: Sheet, rng: random.Random) -> None:
    if rng.random() < 0.4:
        x = rng.uniform(sheet.margin, sheet.right - 4)
        with sheet.region("figure"):
            sheet.shade(x, 0, x + rng.uniform(2, 4), 1.6, rng.uniform(0.2, 0.7))
        sheet.down(1.5)
    _title(sheet, rng, wording.company(rng), "vendor")
    if rng.random() < 0.6:
        _text(sheet, rng, wording.address(rng))


def _text(sheet: Sheet, rng: random.Random, text: str) -> None:
    with sheet.region("text"):
        sheet.paragraph(text)
    sheet.down(rng.uniform(0.2, 1))


def _details(sheet: Sheet, rng: random.Random, labels: Sequence[str]) -> None:
    """Captions with their values: beside them, in a column, or in a row under them."""
    issued, due = wording.dates(rng)
    values = {"number": wording.code(rng), "date": issued, "due_date": due}
    values["customer"] = wording.company(rng)
    captions = {label: rng.choice(_CAPTIONS[label]) for label in rng.sample(labels, len(labels))}
    room = sheet.right - sheet.margin
    with sheet.region("text"):
        if "customer" not in labels and room > 8 * len(labels) and rng.random() < 0.3:
            for place, (label, caption) in enumerate(captions.items()):
                x = sheet.margin + place * room / len(labels)
                sheet.write(x, caption, bold=True)
                sheet.down()
                sheet.write(x, values[label], label)
                sheet.down(-1)
            sheet.down(2)
        else:
            x, column = sheet.margin + rng.uniform(0, max(room - 19, 0)), rng.choice([0, 6])
            for label, caption in captions.items():
                sheet.write(max(sheet.write(x, caption) + 0.3, x + column), values[label], label)
                sheet.down()
    sheet.down(rng.uniform(0.3, 1.5))


def _table(
    sheet: Sheet,
    rng: random.Random,
    headings: Sequence[str],
    labels: Sequence[str | None],
    rows: Sequence[Sequence[str]],
) -> None:
    """The first column is flush left, and the others flush right."""
    first = sheet.margin + max(width_of(row[0]) for row in rows)
    step = min((sheet.right - first) / (len(labels) - 1), rng.uniform(6, 14))
    places = [sheet.margin, *(sheet.right - step * n for n in reversed(range(len(labels) - 1)))]
    ruled, banded = rng.random() < 0.4, rng.random() < 0.3
    with sheet.region("table"):
        for row in filter(None, [headings, *rows]):
            is_heading = row is headings
            if is_heading and banded:
                sheet.shade(sheet.margin - 0.3, -0.1, sheet.right + 0.3, 1.35, 0.15)
            elif is_heading or ruled:
                sheet.rule(sheet.margin, sheet.right)
            for column, (x, text, label) in enumerate(zip(places, row, labels, strict=True)):
                own = None if is_heading else label
                sheet.write(x, text, own, align=min(column, 1), bold=is_heading)
            sheet.down()
    sheet.down(rng.uniform(0.2, 1))


def _purchases(sheet: Sheet, rng: random.Random, headed: bool) -> None:
    prices = [wording.price(rng) for _ in range(rng.randint(1, 5))]
    columns = {
        rng.choice(["Item", "Description"]): ("item", [wording.goods(rng) for _ in prices]),
        "Qty": (None, [str(rng.randint(1, 20)) for _ in prices]),
        rng.choice(["Price", "Amount"]): ("amount", [f"{price:.2f}" for price in prices]),
    }
    if rng.random() < 0.5:
        del columns["Qty"]
    labels, cells = zip(*columns.values(), strict=True)
    _table(sheet, rng, list(columns) * headed, labels, list(zip(*cells, strict=True)))
    with sheet.region("text"):
        x = rng.uniform(sheet.margin, sheet.right - 11)
        sheet.write(x, rng.choice(_CAPTIONS["total"]), bold=rng.random() < 0.5)
        sheet.write(sheet.right, f"{sum(prices):.2f}", "total", align=1)
    sheet.down(rng.uniform(1.5, 3))


def invoice(rng: random.Random) -> Sheet:
    sheet = _sheet(rng)
    _letterhead(sheet, rng)
    _title(sheet, rng, rng.choice(["INVOICE", "Invoice", "Tax invoice"]))
    _details(sheet, rng, rng.sample(["number", "date", "due_date", "customer"], rng.randint(3, 4)))
    _purchases(sheet, rng, headed=True)
    closings = ["Thank you", "Prices include tax", f"Printed by {wording.company(rng)}"]
    _text(sheet, rng, rng.choice(closings))
    return _finished(sheet, rng)


def receipt(rng: random.Random) -> Sheet:
    sheet = _sheet(rng, 21, 26)
    _letterhead(sheet, rng)
    _details(sheet, rng, rng.sample(["number", "date"], rng.randint(1, 2)))
    _purchases(sheet, rng, headed=False)
    _text(sheet, rng, rng.choice(["Paid by card", "Paid in cash", "Keep this receipt"]))
    return _finished(sheet, rng)


def form(rng: random.Random) -> Sheet:
    sheet = _sheet(rng)
    _title(sheet, rng, f"{rng.choice(['Order', 'Request', 'Entry', 'Claim', 'Visitor'])} form")
    _details(sheet, rng, ["number"])
    columns, stacked, ruled = rng.choice([1, 1, 2]), rng.random() < 0.3, rng.random() < 0.6
    step, mark = (sheet.right - sheet.margin) / columns, rng.choice([":", ":", ""])
    names = rng.sample(list(_FORM_FIELDS), columns * rng.randint(3, 7 // columns + 1))
    with sheet.region("list"):
        for place, name in enumerate(names):
            x = sheet.margin + place % columns * step
            sheet.write(x, name + mark, "question")
            sheet.down(stacked)
            start = x + (0.5 if stacked else 5.3)
            sheet.write(start, _FORM_FIELDS[name](rng), "answer")
            if ruled:
                sheet.rule(start, x + step - 0.5)
            sheet.down(1.3 if place % columns == columns - 1 else -stacked)
    sheet.down()
    _text(sheet, rng, rng.choice(["Signature", "For office use only", "Please write clearly"]))
    return _finished(sheet, rng)


def letter(rng: random.Random) -> Sheet:
    sheet = _sheet(rng)
    _letterhead(sheet, rng)
    _details(sheet, rng, rng.sample(["number", "date"], rng.randint(1, 2)))
    with sheet.region("text"):
        sheet.write(
            sheet.write(sheet.margin, rng.choice(["Dear", "To"])), wording.company(rng), "customer"
        )
    sheet.down(1.5)
    for _ in range(rng.randint(1, 2)):
        _text(sheet, rng, wording.sentences(rng, rng.randint(1, 3)))
    _text(sheet, rng, rng.choice(["Yours sincerely,", "Kind regards,", "With thanks,"]))
    return _finished(sheet, rng)


def table(rng: random.Random) -> Sheet:
    sheet = _sheet(rng)
    _title(sheet, rng, f"{rng.choice(['Stock', 'Sales', 'Orders', 'Returns'])} by region")
    _details(sheet, rng, ["date"])
    headings = [
        "Region",
        *rng.sample(["Units", "Boxes", "Late", "Open", "Lost"], rng.randint(2, 3)),
    ]
    rows = [
        [wording.coinage(rng), *(str(rng.randrange(rng.choice([100, 5000]))) for _ in headings[1:])]
        for _ in range(rng.randint(3, 7))
    ]
    _table(sheet, rng, headings, [None] * len(headings), rows)
    if rng.random() < 0.5:
        with sheet.region("figure"):
            for place in range(len(rows)):
                x = sheet.margin + 2.5 * place
                sheet.shade(x, rng.uniform(0, 4), x + 1.6, 5, 0.45)
        sheet.y += 6
    _text(sheet, rng, wording.sentences(rng, 1))
    return _finished(sheet, rng)


def slip_layout(rng: random.Random, side: float) -> Sheet:
    """Short lines from all the other kinds, filling a square."""
    sheet = Sheet(side, rng.uniform(0.3, 1.2), rng.uniform(1.35, 1.8), rng.uniform(0.2, 1.2), side)
    while sheet.y < side:
        name = rng.choice(list(_FORM_FIELDS))
        captioned = f"{rng.choice([f'{name}:', *itertools.chain(*_CAPTIONS.values())])} "
        lines = [
            captioned * rng.randrange(2) + _FORM_FIELDS[name](rng),
            f"{wording.goods(rng)} {wording.price(rng):.2f}",
            f"{wording.coinage(rng)} {wording.coinage(rng).lower()} {wording.code(rng)}",
            " ".join(wording.sentences(rng, 1).split()[rng.randrange(4) :]),
        ]
        x = sheet.margin + rng.choice([0, 0, rng.uniform(0, 3)])
        sheet.write(x, rng.choices(lines, [4, 1, 2, 1])[0])
        if rng.random() < 0.1:
            sheet.rule(sheet.margin, sheet.right)
        sheet.down(rng.choice([1] * 6 + [2]))
    return sheet


LAYOUTS = {layout.__name__: layout for layout in (invoice, receipt, form, letter, table)}
