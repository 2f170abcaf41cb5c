import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support import grid_page
from udop_jax import Document
from udop_jax.documents import glyphs
from udop_jax.objectives import Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction


def make(document, vocabulary, lengths):
    return ImageReconstruction()(document, vocabulary, lengths, np.random.default_rng(0))


def inked(document):
    (page,) = document.pages
    image = Image.new("L", tuple(map(int, page.size)), 255)
    for x0, y0, x1, y1 in page.boxes:
        ImageDraw.Draw(image).rectangle((x0, y0, x1 - 1, y1 - 1), 0)
    return Document((dataclasses.replace(page, image=image),))


@pytest.mark.parametrize(("patches", "masked"), [(196, 147), (1024, 768), (4096, 3072)])
def test_three_quarters_of_the_patches_are_masked(vocabulary, patches, masked):
    (example,) = make(inked(grid_page(3)), vocabulary, Lengths(patches=patches))
    assert (len(example.masked_patches), example.masked_patches.sum()) == (patches, masked)
    assert "".join(map(chr, example.characters)) == "w0w1w2"


def test_each_window_of_a_dense_page_shows_its_own_words_only(vocabulary):
    document = inked(grid_page(300))
    examples = make(document, vocabulary, Lengths(256, characters=200))
    assert [word for example in examples for word in example.words] == list(range(300))
    centres = (document.pages[0].boxes[:, :2] + 4).tolist()
    for example in examples:
        assert len(example.inputs) <= 256 and len(example.characters) <= 200
        shown = [
            n for n, centre in enumerate(centres) if example.image.getpixel(tuple(centre)) == 0
        ]
        assert shown == list(example.words)


def test_a_page_needs_an_image_but_no_words(vocabulary):
    assert make(grid_page(3), vocabulary, Lengths()) == []
    (example,) = make(inked(grid_page(0)), vocabulary, Lengths())
    assert example.draws and example.character_boxes.shape == (0, 4)


def test_characters_share_their_words_box_by_width():
    boxes = glyphs.character_boxes(["00", "iW"], np.array([[0, 0, 0.2, 0.1], [0.5, 0, 0.9, 0.1]]))
    np.testing.assert_allclose(boxes[:2], [[0, 0, 0.1, 0.1], [0.1, 0, 0.2, 0.1]])
    assert pytest.approx(boxes[2, 0]) == 0.5 and boxes[2, 2] == pytest.approx(boxes[3, 0])
    assert boxes[2, 2] < 0.7 and boxes[3, 2] == pytest.approx(0.9)
