import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from udop_jax.inference import batching
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.models.padding import Shape
from udop_jax.objectives.generation import Generation

SHAPES = st.lists(st.builds(Shape, st.integers(1, 5000), st.integers(0, 300)), max_size=70)


@given(SHAPES, st.integers(1, 4), st.integers(0, 8))
def test_each_example_is_in_one_group_that_holds_it(shapes, devices, spare):
    groups = list(batching.groups(shapes, devices, lambda own: 4096 // own.encoder, spare))
    assert sorted(place for own in groups for place in set(own.places)) == [*range(len(shapes))]
    for places, shape in groups:
        rows = len(places) / devices
        assert rows in (1, 2, 4, 8, 16, 32, 64)
        assert rows == 1 or rows * shape.encoder <= 4096
        assert len(places) - len(set(places)) < (spare + 1) * devices
        assert (np.array([shapes[own] for own in places]) <= shape).all()


@pytest.mark.parametrize(("spare", "sizes"), [(4, [8, 1]), (64, [16])])
def test_nine_examples_fill_sixteen_rows_only_where_rows_are_cheap(spare, sizes):
    groups = batching.groups([Shape(100, 10)] * 9, 1, lambda _: 32, spare)
    assert [len(own.places) for own in groups] == sizes


def test_parts_of_different_lengths_decode_as_each_example_does_alone(model, monkeypatch):
    monkeypatch.setattr(batching, "CPU", batching.CPU._replace(positions=512))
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
