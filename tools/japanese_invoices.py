"""Draws made-up Japanese invoices with labels: `python tools/japanese_invoices.py FOLDER`.

Each value stands on a row of its own, in random order, under its column's heading. So only its
place tells the date from the due date, or the tax from the total. As with Azure's OCR, each
character is a word. It needs Noto Sans CJK: `apt install fonts-noto-cjk`.
"""

import argparse
import csv
import datetime
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from udop_jax import Page
from udop_jax.documents.files import write_page

WIDTH, HEIGHT = 1000, 700
FONT = "NotoSansCJK-Regular.ttc"

HEADINGS = {
    "date": ["請求日", "発行日"],
    "due_date": ["支払期限", "お支払期日"],
    "tax": ["消費税", "税額"],
    "total": ["ご請求金額", "合計"],
}
NAMES = "青葉 朝霧 北斗 白樺 若竹 水無月 紅葉 瑞穂".split()
TRADES = "商事 工業 物産 印刷 運輸 食品".split()
NOTES = [
    "下記の通りご請求申し上げます。",
    "ﾌﾘｺﾐ手数料はご負担ください。",
    "いつもありがとうございます。",
]
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def spelt(value: datetime.date | int, rng: random.Random) -> str:
    if isinstance(value, int):
        text = rng.choice(["¥{:,}", "¥{:,}-", "{:,}円", "金{:,}円也"]).format(value)
    else:
        era, rest = value.year - 2018, f"{value.month}月{value.day}日"
        forms = [f"令和{era}年{rest}", f"{value.year}年{rest}", f"R{era}.{value.month}.{value.day}"]
        text = rng.choice(forms)
    return text.translate(FULL_WIDTH) if rng.random() < 0.15 else text


def company(rng: random.Random) -> str:
    name = rng.choice(NAMES) + rng.choice(TRADES)
    return rng.choice([f"株式会社{name}", f"{name}株式会社", f"㈱{name}"])


def invoice(rng: random.Random) -> tuple[Page, dict[str, object]]:
    image, size = Image.new("L", (WIDTH, HEIGHT), rng.randint(235, 255)), rng.randint(16, 19)
    pen, font = ImageDraw.Draw(image), ImageFont.truetype(FONT, size)
    words, boxes, lines = [], [], []

    def write(x: float, y: float, text: str) -> None:
        line = len(set(lines))
        for character in text:
            width = font.getlength(character)
            pen.text((x, y), character, rng.randint(0, 50), font)
            words.append(character)
            boxes.append((x, y + size * 0.25, x + width, y + size * 1.3))
            lines.append(line)
            x += width

    def day() -> datetime.date:
        return datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2200))

    left, y, vendor = rng.uniform(20, 60), rng.uniform(20, 70), company(rng)
    write(rng.uniform(400, 520), y, "請求書")
    for x, text in rng.sample([(left, company(rng)), (rng.uniform(620, 720), vendor)], 2):
        write(x, y := y + rng.uniform(34, 50), text)
    write(left, y := y + 50, rng.choice(NOTES))
    columns = {name: left + number * 230 for number, name in enumerate(HEADINGS)}
    y += rng.uniform(50, 90)
    for name, x in columns.items():
        write(x, y, rng.choice(HEADINGS[name]))
        pen.rectangle((x - 8, y - 6, x + 222, y + 230), outline=90)
    values: dict[str, object] = {"date": day(), "due_date": day()}
    values |= {name: rng.randrange(100, 900_000) for name in ("tax", "total")}
    values = {name: own for name, own in values.items() if name == "total" or rng.random() < 0.85}
    for name in rng.sample(list(values), len(values)):
        write(columns[name] + rng.uniform(0, 10), y := y + 44, spelt(values[name], rng))
    return Page.from_words(words, boxes, image=image, lines=lines), values | {"vendor": vendor}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    arguments = parser.parse_args()
    try:
        ImageFont.truetype(FONT)
    except OSError:
        parser.error(f"{FONT} is not installed; run `apt install fonts-noto-cjk`")
    arguments.folder.mkdir(parents=True)
    with (arguments.folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        sheet = csv.DictWriter(file, ["file", "split", "vendor", *HEADINGS])
        sheet.writeheader()
        for number in range(arguments.count):
            page, values = invoice(random.Random(f"請求書 {number}"))
            write_page(page, arguments.folder / f"{number:04}.png")
            split = {0: "test", 1: "validation"}.get(number % 10, "train")
            sheet.writerow({"file": f"{number:04}.png", "split": split, **values})


if __name__ == "__main__":
    main()
