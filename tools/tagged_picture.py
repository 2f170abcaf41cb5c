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

PAGES = 3
COLOURS = {"right": "seagreen", "wrong": "crimson"}


def marked(page: Image.Image, marks: list[Mark]) -> Image.Image:
    page = page.convert("RGB")
    pen = ImageDraw.Draw(page)
    for box, label, kind in marks:
        corners = (np.multiply(box, page.size * 2) + np.array([-3, -3, 3, 3])).tolist()
        pen.rectangle(corners, outline=COLOURS[kind], width=2)
        pen.text(corners[:2], label, COLOURS[kind], font(page.width // 55), anchor="ld")
    return page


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
    side_by_side(pages).quantize(64).save(arguments.picture, optimize=True)


if __name__ == "__main__":
    main()
