"""Draws made-up invoices and their spreadsheet: `python tools/invoices.py FOLDER [--count 300]`.

Each vendor has a layout of its own: fonts, places, captions and spellings. The last five vendors
are the test split, and the three before them the validation split. A quarter of the invoices are
scans, without a text layer. Some have no due date, order number or tax.
"""

import argparse
import csv
import dataclasses
import datetime
import io
import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from babel import dates, numbers
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from udop_jax.documents.synthetic import wording

VENDORS = 38
WIDTH, HEIGHT = 595, 842

CAPTIONS = {
    "number": ["Invoice No.", "Invoice number", "Invoice #", "Bill no.", "Our reference"],
    "date": ["Date", "Invoice date", "Issued", "Date of issue", "Billed on"],
    "due_date": ["Due", "Due date", "Pay by", "Payment due", "Payable by"],
    "order": ["Order no.", "Your order", "PO number", "Purchase order"],
    "shipped": ["Shipped", "Delivery date", "Order date", "Service date"],
    "account": ["Account", "Customer no.", "Client ID"],
    "subtotal": ["Subtotal", "Net amount", "Total before tax", "Goods"],
    "shipping": ["Shipping", "Delivery", "Freight"],
    "tax": ["Tax", "VAT", "Sales tax", "GST"],
    "total": ["Total", "TOTAL", "Amount due", "Grand total", "Total to pay", "Balance due"],
    "previous": ["Last payment", "Credit limit", "Paid this year"],
}
DATE_FORMS = ["yyyy-MM-dd", "dd/MM/yyyy", "dd.MM.yyyy", "d MMM yyyy", "MMMM d, yyyy", "dd-MMM-yy"]
MONEY = [("en_US", "$"), ("en_GB", "£"), ("de_DE", "EUR"), ("en_US", ""), ("de_DE", "€")]
FIELDS = ["vendor", "number", "date", "due_date", "order", "tax", "total"]


@dataclasses.dataclass
class Layout:
    """All of it follows from the vendor's number."""

    seed: int

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        self.vendor, self.address = wording.company(rng), wording.address(rng)
        self.font = rng.choice(["Helvetica", "Times-Roman", "Courier"])
        self.size, self.margin = rng.uniform(9.5, 11.5), rng.uniform(36, 64)
        self.captions = {name: rng.choice(own) for name, own in CAPTIONS.items()}
        self.colon, self.date_form = rng.choice([":", ""]), rng.choice(DATE_FORMS)
        self.locale, self.currency = rng.choice(MONEY)
        details = ["number", "date", "due_date", "order", "shipped", "account"]
        self.details = rng.sample(details, len(details))
        self.arrangement = rng.choice(["left", "right", "right", "columns"])
        self.vendor_x = rng.choice([self.margin, self.margin, 330])
        self.totals_x = rng.uniform(250, 340)
        self.title_first, self.customer_first = rng.random() < 0.3, rng.random() < 0.5

    def spelt(self, value: object) -> str:
        if isinstance(value, datetime.date):
            return dates.format_date(value, self.date_form, "en")
        if not isinstance(value, Decimal):
            return str(value)
        number = numbers.format_decimal(value, "#,##0.00", self.locale)
        return f"{number} {self.currency}" if self.locale == "de_DE" else self.currency + number


def contents(rng: random.Random) -> tuple[dict[str, object], list[tuple[str, int, Decimal]]]:
    issued = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2500))
    items = [
        (wording.goods(rng), rng.randint(1, 12), Decimal(rng.randrange(100, 60_000)) / 100)
        for _ in range(rng.randint(1, 4))
    ]
    subtotal = sum((count * price for _, count, price in items), Decimal(0))
    optional = {
        "due_date": (0.75, issued + datetime.timedelta(rng.choice([7, 14, 30, 45]))),
        "order": (0.6, wording.code(rng)),
        "shipped": (0.6, issued + datetime.timedelta(rng.choice([-9, -3, 2, 5]))),
        "account": (0.5, wording.code(rng)),
        "shipping": (0.4, Decimal(rng.randrange(300, 4000)) / 100),
        "tax": (0.8, round(subtotal * rng.choice([5, 7, 19, 20]) / 100, 2)),
        "previous": (0.4, Decimal(rng.randrange(1000, 900_000)) / 100),
    }
    values = {name: value for name, (share, value) in optional.items() if rng.random() < share}
    total = subtotal + values.get("shipping", 0) + values.get("tax", 0)
    given = {"number": wording.code(rng), "date": issued, "subtotal": subtotal, "total": total}
    return values | given, items


def invoice(layout: Layout, rng: random.Random) -> tuple[bytes, dict[str, object]]:
    values, items = contents(rng)
    canvas = Canvas(file := io.BytesIO(), (WIDTH, HEIGHT), invariant=True)
    left, right, y = layout.margin, WIDTH - layout.margin, HEIGHT - layout.margin

    def line(*cells: tuple[float, object], scale: float = 1, gap: float = 1.6) -> None:
        """A negative place is where a cell ends."""
        nonlocal y
        canvas.setFont(layout.font, layout.size * scale)
        for x, value in cells:
            (canvas.drawRightString if x < 0 else canvas.drawString)(abs(x), y, layout.spelt(value))
        y -= layout.size * gap

    def caption(name: str) -> str:
        return layout.captions[name] + layout.colon

    def letterhead() -> None:
        line((layout.vendor_x, layout.vendor), scale=1.3)
        line((layout.vendor_x, layout.address), gap=3)

    def customer() -> None:
        for text in ("Bill to" + layout.colon, wording.company(rng)):
            line((left, text))
        line((left, wording.address(rng)), gap=3)

    def details() -> None:
        names = [name for name in layout.details if name in values]
        if layout.arrangement == "columns":
            for row in (names[:3], names[3:]):
                places = [(left + 165 * place, name) for place, name in enumerate(row)]
                line(*((x, caption(name)) for x, name in places))
                line(*((x, values[name]) for x, name in places), gap=2.4)
        else:
            x = left if layout.arrangement == "left" else 290
            for name in names:
                line((x, caption(name)), (x + 125, values[name]))
        line()

    heads = [letterhead, lambda: line((left, "INVOICE"), scale=1.7, gap=3)]
    for block in heads[:: -1 if layout.title_first else 1]:
        block()
    for block in [details, customer][:: -1 if layout.customer_first else 1]:
        block()
    columns = (left, 230 - right, 120 - right, -right)
    line(*zip(columns, ["Description", "Qty", "Price", "Amount"], strict=True), gap=2)
    for name, count, price in items:
        line(*zip(columns, [name, count, price, count * price], strict=True))
    line()
    for name in filter(values.get, ["subtotal", "shipping", "tax", "total"]):
        line((layout.totals_x, caption(name)), (-right, values[name]))
    line()
    if "previous" in values:
        line((left, f"{caption('previous')} {layout.spelt(values['previous'])}"))
    canvas.save()
    return file.getvalue(), values | {"vendor": layout.vendor}


def scanned(pdf: bytes, rng: random.Random) -> Image.Image:
    page = pdfium.PdfDocument(pdf)[0].render(200 / 72, grayscale=True).to_pil()
    page = page.rotate(rng.gauss(0, 0.3), Image.Resampling.BICUBIC, fillcolor=255)
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, 4, page.size[::-1])
    return Image.fromarray((np.asarray(page) * 0.9 + 15 + grain).clip(0, 255).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    with (arguments.folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        sheet = csv.writer(file)
        sheet.writerow(["file", "split", *FIELDS])
        for number in range(arguments.count):
            rng, vendor = random.Random(f"invoice {number}"), (VENDORS - 1 + number * 11) % VENDORS
            pdf, values = invoice(Layout(vendor), rng)
            if rng.random() < 0.25:
                scanned(pdf, rng).save(arguments.folder / (name := f"{number:04}.jpg"), quality=80)
            else:
                (arguments.folder / (name := f"{number:04}.pdf")).write_bytes(pdf)
            held_out = "test" if vendor >= VENDORS - 5 else "validation"
            split = held_out if vendor >= VENDORS - 8 else "train"
            sheet.writerow([name, split, *(values.get(field, "") for field in FIELDS)])


if __name__ == "__main__":
    main()
