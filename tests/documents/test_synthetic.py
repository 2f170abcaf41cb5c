import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from udop_jax.documents import glyphs, synthetic

SEEDS = st.integers(0, 10**6)


@given(SEEDS)
def test_a_seed_always_gives_the_same_page_and_each_box_holds_ink(seed):
    document, again = synthetic.page(seed), synthetic.page(seed)
    (page,), (same,) = document.pages, again.pages
    assert (page.words, page.image, document.labels) == (same.words, same.image, again.labels)
    pixels = np.asarray(page.image)
    for x0, y0, x1, y1 in np.rint(page.boxes).astype(int):
        assert pixels[y0:y1, x0:x1].min() < np.median(pixels) - 50


@given(SEEDS)
def test_labels_agree_with_the_page(seed):
    document = synthetic.page(seed)
    labels, (page,) = document.labels, document.pages
    written = {" ".join(page.words[w] for w in entity.words) for entity in document.entities}
    assert labels.category == document.name.split("-")[0]
    assert labels.regions and labels.queries and labels.claims
    assert {value for values in labels.fields.values() for value in values} <= written
    assert all(query.answers[0] in written for query in labels.queries)
    for claim in labels.claims:
        match claim.text.removesuffix(".").split(" "):
            case ["It", "gives", "the", *name]:
                assert claim.holds == bool(labels.fields["_".join(name)])
            case ["It", "is", *_, kind]:
                assert claim.holds == (kind == labels.category)
            case _:
                name, value = claim.text[len("The ") : -1].split(" is ", 1)
                asked = [own for own in labels.queries if own.answers == (value,)]
                assert asked or not claim.holds
                if known := labels.fields.get(name.replace(" ", "_")):
                    assert claim.holds == (known[0] == value)
    if "total" in labels.fields:
        amounts, total = (sum(map(float, labels.fields[name])) for name in ("amount", "total"))
        assert amounts == pytest.approx(total)


def test_pages_are_of_five_kinds_in_many_layouts_with_every_label():
    documents = list(map(synthetic.page, range(60)))
    kinds = {document.labels.category for document in documents}
    assert kinds == {"invoice", "receipt", "form", "letter", "table"}
    assert len({tuple(document.pages[0].boxes[0]) for document in documents}) == 60
    assert {e.label for d in documents for e in d.entities} == {None, *synthetic.LABELS}


@given(SEEDS)
def test_a_slips_capitals_are_at_least_twelve_pixels_high(seed):
    (page,) = synthetic.slip(seed).pages
    assert page.size == (224, 224)
    for height in page.boxes[:, 3] - page.boxes[:, 1]:
        _, top, _, bottom = glyphs.font(round(height / glyphs.LINE_HEIGHT)).getbbox("H")
        assert bottom - top >= 12
