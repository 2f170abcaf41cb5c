import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score

from udop_jax.metrics.entities import entity_f1

TAG = st.sampled_from(["O", "B-a", "I-a", "B-b", "I-b"])


def test_an_entity_counts_only_when_whole():
    scores = entity_f1([["B-a", "I-a", "O", "B-b"]], [["B-a", "B-a", "O", "B-b"]])
    assert scores == pytest.approx({"precision": 1 / 3, "recall": 1 / 2, "f1": 0.4})


@given(st.lists(st.lists(st.tuples(TAG, TAG), min_size=1, max_size=12), min_size=1, max_size=4))
def test_f1_is_seqevals(pages):
    targets, predictions = ([[pair[side] for pair in page] for page in pages] for side in (0, 1))
    expected = f1_score(targets, predictions, zero_division=0)
    assert entity_f1(targets, predictions)["f1"] == pytest.approx(expected)
