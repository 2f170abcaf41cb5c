import numpy as np
import pytest

from udop_jax import Edit, Page, UdopError
from udop_jax.documents.edits import edited, moved

BOXES = [[10, 10, 50, 30], [60, 10, 100, 30], [10, 50, 50, 70], [60, 50, 100, 70]]
PAGE = Page.from_words(["Total", "42.00", "Paid", "42.00"], BOXES, size=(200, 120))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (Edit("Total", "Sum"), "Sum 42.00 Paid 42.00"),
        (Edit("Total 42.00", "Free"), "Free Paid 42.00"),
        (Edit((58, 48, 190, 72), "7.50 in cash"), "Total 42.00 Paid 7.50 in cash"),
        (Edit("Paid"), "Total 42.00 42.00"),
        (Edit((10, 90, 150, 115), "Thank you"), "Total 42.00 Paid 42.00 Thank you"),
        (Edit((120, 8, 190, 32), "EUR"), "Total 42.00 EUR Paid 42.00"),
        (Edit((120, 80, 150, 115)), "Total 42.00 Paid 42.00"),
    ],
)
def test_new_words_take_the_old_ones_place_and_stay_inside_the_region(edit, words):
    page, (region,) = edited(PAGE, [edit])
    assert " ".join(page.words) == words
    new = np.array([box for box in page.boxes.tolist() if box not in BOXES]).reshape(-1, 4)
    assert len(new) == len(edit.text.split())
    assert (new[:, :2] >= region[:2]).all() and (new[:, 2:] <= region[2:] + 1e-6).all()


def test_removing_words_over_a_lines_end_spares_their_neighbours():
    page, regions = edited(PAGE, [Edit("42.00 Paid")])
    assert (page.words, regions.tolist()) == (("Total", "42.00"), BOXES[1:3])


def test_a_later_edit_sees_an_earlier_ones_words():
    page, regions = edited(PAGE, [Edit("Total", "Sum"), Edit("Sum", "Due")])
    assert (page.words[0], len(regions)) == ("Due", 2)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit("Totl", "x"), "did you mean 'Total'"),
        (Edit("42.00", "x"), "2 times; give a box, such as 60,10,100,30 or 60,50,100,70"),
        (Edit(" ", "x"), "region is empty"),
        (Edit((30, 10, 55, 30), "x"), "cuts through 'Total'"),
        (Edit((8, 8, 46, 32)), "cuts through 'Total'"),
        (Edit("42.00 Paid", "x"), "edit it line by line"),
        (Edit((150, 10, 250, 30), "x"), "within the 200 x 120 page"),
        (Edit((150, 30, 120, 10), "x"), "within the 200 x 120 page"),
        (Edit((1, 2, 3), "x"), "a region is x0"),
        (Edit("Total", "Far too many words for this"), "does not fit"),
        (Edit((10, 10, 50, 30), "x", only_adds=True), "'Total' is in the way"),
        ("Total", "expected Edit"),
        (Edit("Total", 9.5), "text must be a string"),
        (Edit("9,18,53"), "nor a box of four numbers"),
    ],
)
def test_an_edit_that_is_ambiguous_or_impossible_is_refused(edit, message):
    with pytest.raises(UdopError, match=message):
        edited(PAGE, [edit])


def test_moving_a_word_changes_the_place_it_leaves_and_the_one_it_takes():
    change = moved(PAGE, [*BOXES[:3], [140, 90, 180, 110]])
    assert change.regions.tolist() == [BOXES[3], [140, 90, 180, 110]]


def test_the_words_of_an_edit_that_stay_where_they_are_are_not_redrawn():
    page, _ = edited(PAGE, [Edit("Total", "345 67")])
    assert len(moved(page, page.boxes).regions) == 0


@pytest.mark.parametrize(
    ("box", "message"),
    [(BOXES[0], "'42.00' covers 'Total'"), ([170, 90, 210, 110], "'42.00' runs off the page")],
)
def test_a_move_that_would_spoil_a_word_is_refused(box, message):
    with pytest.raises(UdopError, match=message):
        moved(PAGE, [*BOXES[:3], box])


def test_words_that_overlap_already_can_move_together():
    page = Page.from_words(["a", "b"], [[10, 10, 50, 30], [30, 10, 70, 30]], size=(200, 120))
    assert len(moved(page, page.boxes + 5).regions) == 4


def test_shrunk_text_stays_on_its_line():
    page, _ = edited(PAGE, [Edit("Total", "Amount")])
    _, top, _, bottom = page.boxes[0]
    assert bottom - top < 20 and top + 0.8 * (bottom - top) == pytest.approx(26)


def test_on_a_blank_page_text_shrinks_until_it_fits():
    blank = Page.from_words([], [], size=(200, 200))
    page, _ = edited(blank, [Edit((10, 10, 190, 190), "Hello")])
    assert 160 < page.boxes[0, 2] <= 190
