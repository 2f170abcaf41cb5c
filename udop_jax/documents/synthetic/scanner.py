"""Draws a sheet as a scanner would deliver it: askew, soft, grainy and specked."""

import functools
import random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from udop_jax.documents import glyphs
from udop_jax.documents.annotated import Group, Word
from udop_jax.documents.labels import Region
from udop_jax.documents.synthetic.sheet import Box, Sheet

_OVERHANG = 2


class Scan(NamedTuple):
    image: Image.Image
    groups: list[Group]
    regions: list[Region]


@functools.cache
def _glyph(character: str, size: int, bold: bool) -> Image.Image:
    ink = Image.new("L", (size + 2 * _OVERHANG, round(size * glyphs.LINE_HEIGHT)))
    for strike in range(1 + bold):
        ImageDraw.Draw(ink).text((_OVERHANG + strike, 0), character, 255, glyphs.font(size))
    return ink


def scan(sheet: Sheet, scale: int, rng: random.Random) -> Scan:
    """With body text of `scale` pixels. Words that the page's edge would cut are left out."""
    size = round(sheet.width * scale), round(sheet.height * scale)
    slope = rng.gauss(0, 0.004)

    def pixel(x: float, y: float) -> tuple[int, int]:
        return round(x * scale), round((y + slope * x) * scale)

    def outline(box: Box) -> list[tuple[int, int]]:
        return [pixel(box[x], box[y]) for x, y in [(0, 1), (2, 1), (2, 3), (0, 3)]]

    ink = Image.new("L", size)
    for shade in sheet.shades:
        corners, tone = outline(shade.box), round(255 * shade.darkness)
        ImageDraw.Draw(ink).polygon(corners, tone)
        ImageDraw.Draw(ink).line(corners[:2], tone)  # A polygon as thin as a rule has gaps.
    groups = []
    for phrase in sheet.phrases:
        words = []
        for word in phrase.words:
            (left, top), height = pixel(word.x, word.y), round(word.size * scale)
            right = left + glyphs.text_width(word.text) * height
            bottom = top + height * glyphs.LINE_HEIGHT
            if min(left, top, size[0] - right, size[1] - bottom) >= 0:
                _print(ink, word.text, left, top, height, word.bold)
                words.append(Word(word.text, (left, top, right, bottom)))
        groups.append(Group(phrase.label, words))
    regions = []
    for label, box in sheet.regions:
        xs, ys = zip(*outline(box), strict=True)
        regions.append(Region(label, (min(xs), min(ys), max(xs), max(ys))))
    return Scan(_aged(ink, rng), groups, regions)


def _print(ink: Image.Image, text: str, x: float, y: int, size: int, bold: bool) -> None:
    for character in text:
        ink.paste(255, (round(x) - _OVERHANG, y), _glyph(character, size, bold))
        x += glyphs.advance(character) * size


def _aged(ink: Image.Image, rng: random.Random) -> Image.Image:
    paper, black, grain = rng.randint(228, 255), rng.randint(0, 60), rng.randint(0, 6)
    if rng.random() < 0.5:
        ink = ink.filter(ImageFilter.BoxBlur(rng.uniform(0.05, 0.3)))
    tones = ink.point(np.linspace(paper, black, 256).round().tolist())
    generator = np.random.default_rng(rng.getrandbits(64))
    noise = generator.integers(-grain, grain + 1, (ink.height, ink.width), np.int16)
    noise.flat[generator.integers(noise.size, size=rng.randrange(noise.size // 5000))] = -120
    return Image.fromarray((np.asarray(tones) + noise).clip(0, 255).astype(np.uint8))
