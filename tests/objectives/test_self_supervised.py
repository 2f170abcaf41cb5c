import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import grid_page
from udop_jax import Document
from udop_jax.objectives import Lengths, self_supervised
from udop_jax.objectives.self_supervised import (
    JOINT_TEXT_LAYOUT,
    LAYOUT_MODELING,
    TEXT_RECOGNITION,
    Span,
    span_mask,
)
from udop_jax.text.vocabulary import EOS

OBJECTIVES = [JOINT_TEXT_LAYOUT, LAYOUT_MODELING, TEXT_RECOGNITION]
ROOMY = Lengths(1024, 1024)


def make(objective, document, vocabulary, lengths=ROOMY, seed=0):
    return objective(document, vocabulary, lengths, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("objective", "shown", "target", "span"),
    [
        (
            JOINT_TEXT_LAYOUT,
            "<extra_id_0> to",
            "<extra_id_0> Ship Date<loc_50><loc_100><loc_250><loc_300>",
            Span("Ship Date", (0.1, 0.2, 0.5, 0.6)),
        ),
        (
            LAYOUT_MODELING,
            "<extra_l_id_0> Ship Date</extra_l_id_0> to",
            "<extra_l_id_0><loc_50><loc_100><loc_250><loc_300>",
            Span("", (0.1, 0.2, 0.5, 0.6)),
        ),
        (
            TEXT_RECOGNITION,
            "<extra_t_id_0><loc_50><loc_100><loc_250><loc_300></extra_t_id_0> to",
            "<extra_t_id_0> Ship Date",
            Span("Ship Date", None),
        ),
    ],
)
def test_examples_have_the_papers_form(vocabulary, monkeypatch, objective, shown, target, span):
    monkeypatch.setattr(self_supervised, "span_mask", lambda *_: np.array([True, True, False]))
    boxes = [[10, 20, 30, 60], [35, 25, 50, 55], [60, 20, 70, 60]]
    page = Document.from_words(["Ship", "Date", "to"], boxes, size=(100, 100))
    (example,) = make(objective, page, vocabulary)

    prompt = len(vocabulary.encode(objective.prompt))
    assert example.inputs[[prompt, -1]].tolist() == [EOS, EOS]
    assert vocabulary.decode(example.inputs[prompt + 1 :]) == shown
    assert vocabulary.decode(example.targets) == target
    assert objective.read(example.targets, vocabulary) == {0: span}
    kept = len(vocabulary.encode("to"))
    hidden = len(example.inputs) - prompt - kept - 2
    expected = [[0] * 4] * prompt + [[1] * 4] + [[0] * 4] * hidden + [[0.6, 0.2, 0.7, 0.6]] * kept
    np.testing.assert_allclose(example.boxes, [*expected, [1] * 4], atol=1e-6)


@pytest.mark.parametrize(
    ("objective", "rate"), list(zip(OBJECTIVES, [0.15, 0.75, 0.5], strict=True))
)
def test_the_share_of_masked_words_is_the_papers(objective, rate):
    rng = np.random.default_rng(0)
    masks = np.array([span_mask(37, objective.rate, objective.mean_span, rng) for _ in range(500)])
    assert masks.mean() == pytest.approx(rate, abs=0.005)


@pytest.mark.parametrize(
    ("objective", "rate"), [(JOINT_TEXT_LAYOUT, 0.15), (TEXT_RECOGNITION, 0.5)]
)
def test_a_dense_page_in_many_windows_hides_the_same_share_of_its_words(
    vocabulary, objective, rate
):
    examples = make(objective, grid_page(3000), vocabulary, Lengths(512, 128))
    spans = [s for e in examples for s in objective.read(e.targets, vocabulary).values()]
    assert sum(len(span.text.split()) for span in spans) == 3000 * rate


def test_a_dense_page_in_many_windows_hides_three_quarters_of_its_boxes(vocabulary):
    examples = make(LAYOUT_MODELING, grid_page(3000), vocabulary, Lengths(4096, 4096))
    shown = {tuple(box) for e in examples for box in e.boxes.tolist() if np.ptp(box)}
    assert len(examples) > 1 and len(shown) == 750


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda o: o.kind)
@pytest.mark.parametrize("count", [30, 600])
def test_changing_what_is_predicted_leaves_the_inputs_unchanged(vocabulary, objective, count):
    document, lengths = grid_page(count, "a"), Lengths(256, 256)
    page = document.pages[0]
    mask = span_mask(count, objective.rate, objective.mean_span, np.random.default_rng(0))
    if objective.hides_text:
        page = dataclasses.replace(page, words=tuple(np.where(mask, "Total Due", page.words)))
    if objective.hides_location:
        page = dataclasses.replace(page, boxes=np.where(mask[:, None], page.boxes / 2, page.boxes))
    before = make(objective, document, vocabulary, lengths)
    after = make(objective, Document((page,)), vocabulary, lengths)
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(old.inputs, new.inputs)
        np.testing.assert_array_equal(old.boxes, new.boxes)
    assert before[0].targets.tolist() != after[0].targets.tolist()


@given(
    st.sampled_from(OBJECTIVES),
    st.sampled_from([0, 1, 2, 50, 1500]),
    st.sampled_from(["a", "w{}", "x" * 30]),
    st.sampled_from([Lengths(64, 24), Lengths(128, 512), Lengths(8192, 8192)]),
    st.integers(0, 99),
)
def test_windows_cover_the_page_and_fit(vocabulary, objective, count, word, lengths, seed):
    examples = make(objective, grid_page(count, word), vocabulary, lengths, seed)
    assert [word for example in examples for word in example.words] == list(range(count))
    for example in examples:
        assert len(example.inputs) <= lengths.inputs and len(example.targets) <= lengths.targets
        numbers = list(objective.read(example.targets, vocabulary))
        assert numbers == list(range(len(numbers)))


def test_a_malformed_box_is_ordered_or_dropped(vocabulary):
    text = "<extra_id_0> a<loc_250><loc_300><loc_50><loc_100><extra_id_1> b<loc_1><loc_2><loc_3>"
    spans = JOINT_TEXT_LAYOUT.read(vocabulary.encode(text), vocabulary)
    assert spans == {0: Span("a", (0.1, 0.2, 0.5, 0.6)), 1: Span("b", None)}
