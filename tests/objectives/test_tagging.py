import dataclasses
import types

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import LABELS, grid_page
from udop_jax import Document, Entity
from udop_jax.objectives import Lengths
from udop_jax.objectives.generation import Generation
from udop_jax.objectives.question import FREE, Decoded
from udop_jax.objectives.tagging import Tagging, bio_tags
from udop_jax.objectives.windows import windows
from udop_jax.text.vocabulary import EOS

TAGGING = Tagging(LABELS)
RNG = types.SimpleNamespace(uniform=lambda low, high: (low + high) / 2)  # Windows as in queries.


def test_the_target_is_each_word_and_then_its_tag(vocabulary):
    page = Document.from_words(["Due", "1", "May"], [[2, 2, 9, 9]] * 3, size=(99, 99))
    labelled = dataclasses.replace(page, entities=(Entity("date", (1, 2)),))
    (example,) = TAGGING(labelled, vocabulary, Lengths(64, 64), RNG)
    (query,) = TAGGING.queries(page, vocabulary, Lengths(64, 64))
    assert vocabulary.decode(example.targets) == "Due<other_0> 1<other_1> May<other_2>"
    np.testing.assert_array_equal(example.inputs, query.inputs)
    np.testing.assert_array_equal(example.boxes, query.boxes)
    assert (query.targets == FREE).sum() == 3


def test_an_interrupted_entity_begins_anew():
    document = dataclasses.replace(grid_page(4), entities=(Entity("date", (0, 2, 3)),))
    assert bio_tags(document) == [["B-date", "O", "B-date", "I-date"]]


@given(st.sampled_from([0, 1, 7, 1000]), st.integers(24, 200), st.integers(3, 200))
def test_true_targets_decode_to_the_true_tags(vocabulary, count, inputs, targets):
    entities = [Entity(LABELS[w % 2], (w, w + 1), w % 2) for w in range(0, count - 1, 5)]
    document = Document(grid_page(count).pages * 2, entities=tuple(entities))
    lengths = Lengths(inputs, targets)
    examples = TAGGING(document, vocabulary, lengths, RNG)
    assert all(len(e.inputs) <= inputs and len(e.targets) <= targets for e in examples)
    truth = [Decoded(e.targets, np.zeros(len(e.targets))) for e in examples]
    results = list(zip(TAGGING.queries(document, vocabulary, lengths), truth, strict=True))
    answer = TAGGING.answer(document, vocabulary, results)
    assert [word.label for word in answer] == [tag for page in bio_tags(document) for tag in page]
    assert [word.page for word in answer] == [1] * count + [2] * count


def test_windows_overlap_and_the_last_is_full():
    assert windows(np.ones((18, 1), int), [8], 0.25) == [range(8), range(6, 14), range(10, 18)]
    assert windows(np.ones((18, 1), int), [8]) == [range(8), range(8, 16), range(16, 18)]


def test_the_most_confident_answer_that_is_not_empty_wins(vocabulary):
    def said(text, log_probability):
        tokens = np.array([*vocabulary.encode(text), EOS])
        return None, Decoded(tokens, np.full(len(tokens), log_probability))

    results = [said("", -0.01), said("Total", -0.9), said("Due date", -0.2)]
    assert Generation("?", 8).answer(grid_page(1), vocabulary, results) == "Due date"
