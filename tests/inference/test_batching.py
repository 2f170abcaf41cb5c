import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from udop_jax.checkpoints.model import Manifest
from udop_jax.inference.batching import Batching, Budget
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.models.padding import Shape
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.generation import Generation

SHAPES = st.lists(st.builds(Shape, st.integers(1, 5000), st.integers(0, 300)), max_size=70)


def batching(shapes, **budget):
    return Batching(
        shapes, Manifest(UdopConfig(), 224, Lengths()), Mode("bfloat16"), Budget(**budget)
    )


@given(SHAPES, st.integers(0, 8))
def test_each_example_is_in_one_group_that_holds_it(shapes, spare):
    groups = list(batching(shapes, positions=4096, spare_rows=spare).for_one_pass())
    assert sorted(place for own in groups for place in set(own.places)) == [*range(len(shapes))]
    for places, shape in groups:
        rows = len(places)
        assert rows in (1, 2, 4, 8, 16, 32, 64)
        assert rows == 1 or rows * shape.encoder <= 4096
        assert len(places) - len(set(places)) <= spare
        assert (np.array([shapes[own] for own in places]) <= shape).all()


@pytest.mark.parametrize(("spare", "sizes"), [(4, [8, 1]), (64, [16])])
def test_nine_examples_fill_sixteen_rows_only_where_rows_are_cheap(spare, sizes):
    groups = batching([Shape(100, 10)] * 9, spare_rows=spare).for_decoding(beams=1)
    assert [len(own.places) for own in groups] == sizes


def test_the_large_models_cache_stays_within_its_budget():
    # 24 layers x 2 x 1,024 x 2 bytes x (640 + 64) positions are 69 MB: 15 rows in a GiB.
    (first, *_) = batching([Shape(640, 64)] * 32, cache_bytes=2**30).for_decoding(beams=1)
    assert len(first.places) == 8


def test_parts_of_different_lengths_decode_as_each_example_does_alone(model, monkeypatch):
    monkeypatch.setattr(Budget, "of", lambda _: Budget(positions=512))
    lengths = dataclasses.replace(model.manifest.lengths, inputs=512)
    queries = [
        Generation("?", 4).queries(support.grid_page(words), model.vocabulary, lengths)[0]
        for words in (3, 40, 5, 41, 4)
    ]
    engine = Engine(model, Mode("float32"))
    assert len(queries[1].inputs) > len(queries[0].inputs) + 64
    for query, together in zip(queries, engine.decode(queries, None, 1), strict=True):
        (alone,) = engine.decode([query], None, 1)
        assert together.tokens.tolist() == alone.tokens.tolist()
        np.testing.assert_allclose(together.log_probabilities, alone.log_probabilities, atol=1e-4)
