"""Draws the README's picture: `python tools/tagged_picture.py udop-demo/model docs/tagged.png`."""

import argparse
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import udop_jax as udop
from udop_jax.documents import synthetic
from udop_jax.documents.glyphs import font
from udop_jax.documents.images import upright
from udop_jax.reports.examples import Mark
from udop_jax.reports.pictures import side_by_side
from udop_jax.reports.results import entity_marks

PAGES, HEIGHT = 3, 460
MARGIN = 0.85  # Labels of boxes that end beyond it go on their left.
COLOURS = {"right": "seagreen", "wrong": "crimson"}


def marked(page: Image.Image, marks: list[Mark]) -> Image.Image:
    page = page.convert("RGB")
    pen = ImageDraw.Draw(page)
    for box, label, kind in marks:
        left, top, right, bottom = np.multiply(box, page.size * 2).tolist()
        pen.rectangle((left - 2, top - 1, right + 2, bottom), outline=COLOURS[kind])
        x, anchor = (left - 5, "rm") if box[2] > MARGIN else (right + 6, "lm")
        pen.text((x, (top + bottom) / 2), label, COLOURS[kind], font(10), anchor=anchor)
    return page.crop((0, 0, page.width, min(page.height, HEIGHT)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    documents = list(map(synthetic.page, itertools.islice(synthetic.SEEDS["test"], PAGES)))
    pages = [
        marked(upright(own.pages[0].image or b""), entity_marks(own, words))
        for own, words in zip(documents, udop.load(arguments.model).tag(documents), strict=True)
    ]
    side_by_side(pages).save(arguments.picture, optimize=True)


if __name__ == "__main__":
    main()
