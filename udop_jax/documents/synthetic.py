"""Seeded, labelled invoices, for trying everything without data. All names are made up."""

import datetime
import functools
import random

from PIL import Image, ImageDraw, ImageFont

from udop_jax.documents.annotated import Group, Word, annotated_document
from udop_jax.documents.document import Document

LABELS = ("amount", "customer", "date", "due_date", "item", "number", "total", "vendor")
SEEDS = {"validation": range(64), "test": range(64, 192), "train": range(192, 1_000_192)}

_WIDTH, _HEIGHT = 480, 640
_NAMES = "Alder Birch Cedar Delta Ember Fjord Granite Harbor Indigo Juniper Kestrel Lumen".split()
_TRADES = "Foods Freight Labs Metals Office Paper Print Supply Systems Textiles Tools".split()
_QUALITIES = "Blue Compact Heavy Large Oak Plain Red Small Spare Steel".split()
_GOODS = "bolts brackets cables chairs desks filters folders lamps panels valves".split()
_DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y")
_CAPTIONS = {
    "number": ("Invoice no.", "Number:", "Reference:"),
    "date": ("Date:", "Issued:", "Invoice date"),
    "due_date": ("Due:", "Due date", "Pay by"),
    "customer": ("Bill to:", "Customer:", "Sold to"),
    "total": ("Total", "Amount due", "Balance"),
}


@functools.lru_cache(maxsize=4096)
def _ink(word: str, size: int) -> Image.Image:
    font = ImageFont.load_default(size)
    ink = Image.new("L", (round(font.getlength(word)) + 1, round(size * 1.25)))
    ImageDraw.Draw(ink).text((0, 0), word, fill=255, font=font)
    return ink


class _Sheet:
    """A page that remembers what was written where."""

    def __init__(self, font_size: int) -> None:
        self.image = Image.new("L", (_WIDTH, _HEIGHT), 255)
        self.font_size = font_size
        self.groups: list[Group] = []

    def write(self, x: int, y: int, text: str, label: str | None = None, larger: int = 0) -> int:
        """Returns the x at which the line can go on."""
        words = []
        for word in text.split():
            ink = _ink(word, self.font_size + larger)
            self.image.paste(0, (x, y), ink)
            words.append(Word(word, (x, y, x + ink.width, y + ink.height)))
            x += ink.width + self.font_size // 3
        self.groups.append(Group(label, words))
        return x

    def rule(self, y: int) -> None:
        self.image.paste(128, (20, y, _WIDTH - 20, y + 1))


def _company(rng: random.Random) -> str:
    return f"{rng.choice(_NAMES)} {rng.choice(_TRADES)} {rng.choice(['Ltd', 'Inc.', 'GmbH', ''])}"


def _write_details(sheet: _Sheet, y: int, rng: random.Random) -> int:
    issued = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2500))
    date_format = rng.choice(_DATE_FORMATS)
    details = {
        "number": f"{rng.choice(['INV-', 'A', ''])}{rng.randrange(1000, 10000)}",
        "date": issued.strftime(date_format),
        "due_date": (issued + datetime.timedelta(rng.choice([14, 30, 60]))).strftime(date_format),
        "customer": _company(rng),
    }
    x = rng.randrange(20, 200)
    for label in rng.sample(list(details), rng.randint(3, 4)):
        after_caption = sheet.write(x, y, rng.choice(_CAPTIONS[label]))
        sheet.write(after_caption + rng.randrange(4, 20), y, details[label], label)
        y += sheet.font_size + 10
    return y


def _write_items(sheet: _Sheet, y: int, rng: random.Random) -> int:
    left, right = rng.randrange(20, 80), rng.randrange(320, 390)
    sheet.write(left, y, rng.choice(["Item", "Description"]))
    sheet.write(right, y, rng.choice(["Price", "Amount"]))
    sheet.rule(y + sheet.font_size + 6)
    prices = [rng.randrange(100, 50_000) / 100 for _ in range(rng.randint(1, 4))]
    for price in prices:
        y += sheet.font_size + 14
        sheet.write(left, y, f"{rng.choice(_QUALITIES)} {rng.choice(_GOODS)}", "item")
        sheet.write(right, y, f"{price:.2f}", "amount")
    y += 2 * sheet.font_size + 14
    sheet.rule(y - 6)
    sheet.write(right - rng.randrange(100, 160), y, rng.choice(_CAPTIONS["total"]))
    sheet.write(right, y, f"{sum(prices):.2f}", "total")
    return y


def invoice(seed: int) -> Document:
    """The invoice of this seed: always the same one."""
    rng = random.Random(seed)
    sheet = _Sheet(font_size=rng.randint(12, 15))
    y = rng.randrange(20, 70)
    sheet.write(rng.randrange(20, 80), y, _company(rng), "vendor", larger=5)
    sheet.write(rng.randrange(340, 380), y, rng.choice(["INVOICE", "Invoice"]), larger=3)
    y = _write_details(sheet, y + rng.randrange(40, 80), rng)
    y = _write_items(sheet, y + rng.randrange(20, 60), rng)
    closing = rng.choice(["Thank you", "Prices include tax", f"Printed by {_company(rng)}"])
    sheet.write(rng.randrange(20, 160), rng.randrange(y + 40, _HEIGHT - 30), closing)
    return annotated_document(f"invoice-{seed}", sheet.groups, image=sheet.image)
