"""A page's contents before they are drawn. All lengths are in font sizes of the body text."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from udop_jax.documents.glyphs import LINE_HEIGHT, SPACE, text_width

Box = tuple[float, float, float, float]


class Placed(NamedTuple):
    text: str
    x: float
    y: float
    size: float
    bold: bool

    @property
    def box(self) -> Box:
        right = self.x + text_width(self.text) * self.size
        return self.x, self.y, right, self.y + LINE_HEIGHT * self.size


class Phrase(NamedTuple):
    label: str | None
    words: list[Placed]


class Shade(NamedTuple):
    """A filled rectangle, which may be as thin as a rule. `darkness` goes from 0 to 1."""

    box: Box
    darkness: float


def width_of(text: str, size: float = 1.0) -> float:
    words = text.split()
    return (sum(map(text_width, words)) + SPACE * (len(words) - 1)) * size


@dataclasses.dataclass
class Sheet:
    """Is filled from the top down: `y` is where the current line goes."""

    width: float
    margin: float
    leading: float
    y: float
    height: float = 0.0
    phrases: list[Phrase] = dataclasses.field(default_factory=list)
    shades: list[Shade] = dataclasses.field(default_factory=list)
    regions: list[tuple[str, Box]] = dataclasses.field(default_factory=list)

    @property
    def right(self) -> float:
        return self.width - self.margin

    def write(
        self,
        x: float,
        text: str,
        label: str | None = None,
        *,
        align: float = 0.0,
        size: float = 1.0,
        bold: bool = False,
    ) -> float:
        """`align` is 0 to start at `x`, and 1 to end there. Returns where the line can go on."""
        x, words = x - align * width_of(text, size), []
        for word in text.split():
            words.append(Placed(word, x, self.y, size, bold))
            x += (text_width(word) + SPACE) * size
        self.phrases.append(Phrase(label, words))
        return x

    def down(self, lines: float = 1.0) -> None:
        self.y += lines * self.leading

    def paragraph(self, text: str) -> None:
        x = self.margin
        for word in text.split():
            if x + text_width(word) > self.right:
                x = self.margin
                self.down()
            x = self.write(x, word)
        self.down()

    def shade(self, left: float, top: float, right: float, bottom: float, darkness: float) -> None:
        """`top` and `bottom` count from the current line's top."""
        self.shades.append(Shade((left, self.y + top, right, self.y + bottom), darkness))

    def rule(self, left: float, right: float) -> None:
        """Under the current line."""
        self.shade(left, LINE_HEIGHT + 0.1, right, LINE_HEIGHT + 0.16, 0.6)

    @contextlib.contextmanager
    def region(self, label: str) -> Iterator[None]:
        """Labels the box around all that is added inside the block."""
        phrases, shades = len(self.phrases), len(self.shades)
        yield
        boxes = [word.box for phrase in self.phrases[phrases:] for word in phrase.words]
        left, top, right, bottom = zip(*boxes, *(s.box for s in self.shades[shades:]), strict=True)
        self.regions.append((label, (min(left), min(top), max(right), max(bottom))))
