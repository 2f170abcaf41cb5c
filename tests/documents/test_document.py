import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from udop_jax import Document, UdopError
from udop_jax.documents import synthetic
from udop_jax.documents.feed import Feed, jittered
from udop_jax.documents.images import square_pixels, upright


def test_boxes_are_ordered_and_clipped():
    page = Document.from_words(["a", "b"], [[30, 40, 10, 20], [-2, 90, 50, 103]], size=(100, 100))
    assert page.pages[0].boxes.tolist() == [[10, 20, 30, 40], [0, 90, 50, 100]]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([[0, 0, 9, 9]], r"shape \(2, 4\).*got shape \(1, 4\)"),
        ([[100, 200, 30, 10], [300, 500, 40, 10]], "width, height"),
        ([[0, 0], [9, 9]], r"shape \(2, 4\)"),
        ([[0, 0, 9, 9], [1, 2]], r"shape \(2, 4\)"),
        ([[0, 0, 9, 9], [1, 2, np.nan, 4]], "finite"),
        ([[0.1, 0.1, 0.2, 0.2], [0.5, 0.5, 0.9, 0.6]], "scaled to 0-1;"),
        ([[100, 100, 200, 200], [800, 900, 950, 980]], "0-1000"),
        ([[100, 100, 200, 200], [1800, 900, 1950, 980]], "a larger image"),
    ],
)
def test_boxes_that_do_not_belong_to_the_page_are_refused(boxes, message):
    with pytest.raises(UdopError, match=message):
        Document.from_words(["a", "b"], boxes, size=(600, 800))


def test_scaled_boxes_have_no_noise_in_their_last_digits():
    (page,) = Document.from_words(["a"], [[0.1 * 3, 0, 0.07 * 100, 9]], size=(20, 20)).pages
    assert page.boxes.tolist() == [[0.3, 0, 7, 9]]


def test_a_page_needs_a_size_that_agrees_with_its_image():
    with pytest.raises(UdopError, match="size="):
        Document.from_words(["a"], [[0, 0, 9, 9]])
    with pytest.raises(UdopError, match="another shape"):
        Document.from_words(["a"], [[0, 0, 9, 9]], size=(60, 80), image=Image.new("L", (80, 60)))


def test_reading_order_follows_skewed_lines():
    words = [f"{row}{column}" for row in "ab" for column in range(6)]
    boxes = [
        [c * 50, r * 20 + c * 4, c * 50 + 40, r * 20 + c * 4 + 12] for r in (0, 1) for c in range(6)
    ]
    document = Document.from_words(words[::-1], boxes[::-1], size=(400, 100)).in_reading_order()
    assert list(document.pages[0].words) == words
    assert document.pages[0].lines.tolist() == [0] * 6 + [1] * 6


@given(
    st.lists(st.tuples(*[st.integers(2, 40)] * 4).map(sorted), min_size=1, max_size=12),
    st.randoms(),
)
def test_reading_order_does_not_depend_on_the_given_order(boxes, random):
    pairs = [(str(number), box) for number, box in enumerate(boxes)]
    first, second = (
        Document.from_words(*zip(*order, strict=True), size=(50, 50)).in_reading_order().pages[0]
        for order in (pairs, random.sample(pairs, len(pairs)))
    )
    assert first.words == second.words
    assert first.lines.tolist() == second.lines.tolist()


def test_an_image_is_turned_by_its_metadata():
    stored, exif, file = Image.new("L", (40, 20), 255), Image.Exif(), io.BytesIO()
    stored.paste(0, (0, 0, 10, 10))
    exif[0x0112] = 6  # Shown turned clockwise: the top left corner goes to the top right.
    stored.save(file, "PNG", exif=exif)
    page = Document.from_words([], [], image=file.getvalue()).pages[0]
    assert page.size == (20, 40)
    assert upright(page.image).getpixel((15, 5)) == 0


@pytest.mark.parametrize(
    ("image", "grey"),
    [
        (Image.new("1", (4, 4), 1), 255),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), 255),
        (Image.new("L", (4, 4), 90).convert("P"), 90),
        (Image.new("I;16", (4, 4), 0x8000), 128),
        (Image.new("CMYK", (4, 4), (0, 0, 0, 255)), 0),
    ],
)
def test_every_image_mode_gives_what_a_viewer_shows(image, grey):
    np.testing.assert_array_equal(square_pixels(image, 16), np.full((16, 16, 3), grey))


@given(st.integers(0, 999))
def test_jitter_moves_the_boxes_together_with_their_ink(seed):
    document = synthetic.page(seed)
    moved = jittered(document, 0.2, np.random.default_rng(seed))
    (old,), (new,) = document.pages, moved.pages
    assert new.size != old.size
    assert new.unit_boxes.min() >= 0 and new.unit_boxes.max() <= 1
    for (x, y), (new_x, new_y) in zip(old.boxes[:, :2], np.rint(new.boxes[:, :2]), strict=True):
        ink = old.image.crop((x, y, x + 3, y + 12)).tobytes()
        assert upright(new.image).crop((new_x, new_y, new_x + 3, new_y + 12)).tobytes() == ink
    titles = (next(r for r in d.labels.regions if r.label == "title") for d in (moved, document))
    shift = np.subtract(*(title.box for title in titles))
    np.testing.assert_allclose(shift, new.boxes[0] - old.boxes[0], atol=2)


def test_training_sees_the_pixels_that_prediction_sees_without_carrying_the_full_image():
    document = synthetic.page(0)
    fed, blind = (Feed(size)(document, np.random.default_rng(0)).pages[0] for size in (64, None))
    assert upright(fed.image).size == (64, 64) and blind.image is None
    np.testing.assert_array_equal(*(square_pixels(p.image, 64) for p in (fed, document.pages[0])))


@pytest.mark.parametrize("array", [np.ones((9, 9)), np.ones((3, 9, 9), np.uint8)])
def test_an_array_that_is_no_8_bit_picture_is_refused(array):
    with pytest.raises(UdopError, match="must be uint8"):
        Document.from_words([], [], image=array)
