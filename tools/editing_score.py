"""Scores a model from `experiments/editing.gin` on unseen slips. Needs `tesseract` on the path.

python tools/editing_score.py MODEL [--picture docs/editing.png]
"""

import argparse
import dataclasses
import io
import random
import string
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from udop_jax import Document, Edit, Page, Predictor, UdopError
from udop_jax.documents import synthetic
from udop_jax.documents.images import square_pixels, stencil, upright
from udop_jax.documents.synthetic import wording
from udop_jax.inference.engine import Engine, open_engine
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import normalised, patchify
from udop_jax.objectives.example import Example
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.reports.pictures import side_by_side

SIZE = synthetic.SLIP_SIZE
ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)


def masked_examples(engine: Engine, pages: Sequence[Page]) -> list[Example]:
    """With the same masks at every call."""
    rng, model = np.random.default_rng(0), engine.model
    return [
        example
        for page in pages
        for example in ImageReconstruction()(
            Document((page,)), model.vocabulary, model.manifest.lengths, rng
        )
    ]


def model_error(engine: Engine, pages: Sequence[Page]) -> float:
    return float(np.mean([drawn.errors for drawn in engine.draw(masked_examples(engine, pages))]))


def grey_box_error(pages: Sequence[Page], examples: Sequence[Example]) -> float:
    """Of the best grey for each page's word boxes and the best for its paper, knowing the page."""
    errors = []
    for page, example in zip(pages, examples, strict=True):
        true = square_pixels(page.image or b"", SIZE)
        boxes = np.asarray(stencil(page.unit_boxes, (SIZE, SIZE)))
        filled = np.full(true.shape, true[~boxes].mean())
        filled[boxes] = true[boxes].mean()
        ours, theirs = normalised(patchify(np.stack([true, filled])))
        errors.append(np.square(ours - theirs)[example.masked_patches].mean())
    return float(np.mean(errors))


def misspelt(page: Page, rng: random.Random) -> Page:
    """Each letter and digit becomes another of its kind. The boxes and the image stay."""

    def other(character: str) -> str:
        alphabet = next((own for own in ALPHABETS if character in own), None)
        return rng.choice(alphabet.replace(character, "")) if alphabet else character

    return dataclasses.replace(page, words=tuple("".join(map(other, w)) for w in page.words))


def tesseract(page: Page, box: np.ndarray) -> str:
    word, file = upright(page.image or b"").crop(np.rint(box).tolist()), io.BytesIO()
    framed = Image.new("L", (word.width + 20, word.height + 20), int(np.median(word)))
    framed.paste(word, (10, 10))
    framed.resize((framed.width * 2, framed.height * 2), Image.Resampling.BICUBIC).save(file, "PNG")
    command = ["tesseract", "stdin", "stdout", "--psm", "7"]
    result = subprocess.run(command, input=file.getvalue(), capture_output=True, check=True)
    return result.stdout.decode().strip()


def read_back(model: Predictor, pages: Sequence[Page], rng: random.Random) -> None:
    """Replaces one word of each page by a new one, where that fits."""
    drawn, printed = [], []
    for page in pages:
        word = rng.randrange(len(page.words))
        printed.append(tesseract(page, page.boxes[word]) == page.words[word])
        text = rng.choice([wording.coinage(rng), wording.code(rng), f"{wording.price(rng):.2f}"])
        try:
            (new,) = model.edit(Document((page,)), Edit(page.words[word], text)).pages
        except UdopError:
            continue
        drawn.append(tesseract(new, new.boxes[word]) == text)
    print(f"Tesseract reads back {sum(drawn)} of {len(drawn)} new words,", end=" ")
    print(f"and {sum(printed)} of {len(printed)} words that were printed.")


def picture(model: Predictor, page: Page) -> Image.Image:
    """A page; with its first word replaced and its last removed; and with its lines upside down."""
    document = Document((page,))
    edits = [Edit(page.boxes[-1].tolist()), Edit(page.words[0], "Paid")]
    flipped = page.boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, SIZE, 0, SIZE]
    results = [document, model.edit(document, edits), model.rearrange(document, flipped, keep=0.1)]
    return side_by_side([upright(each.pages[0].image or b"") for each in results])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--picture", type=Path, help="of the split's first slip, before and after")
    arguments = parser.parse_args()
    engine, rng = open_engine(arguments.model, Mode(), SIZE, {}), random.Random(0)
    pages = [synthetic.slip(seed).pages[0] for seed in synthetic.SEEDS[arguments.split]]

    right, wrong = (model_error(engine, own) for own in (pages, [misspelt(p, rng) for p in pages]))
    grey = grey_box_error(pages, masked_examples(engine, pages))
    print(f"Error on masked patches: {right:.3f}; grey word boxes: {grey:.3f}.")
    print(f"With wrong text: {wrong:.3f}, which is {wrong / right - 1:.0%} more.")
    read_back(Predictor(engine), pages, rng)
    if arguments.picture:
        picture(Predictor(engine), pages[0]).save(arguments.picture, optimize=True)


if __name__ == "__main__":
    main()
