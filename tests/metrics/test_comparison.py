import numpy as np
import pytest
from scipy import stats

from udop_jax.metrics.answers import accuracy
from udop_jax.metrics.codes import codebook_use
from udop_jax.metrics.comparison import differences


def test_the_interval_is_scipys_paired_one():
    rng = np.random.default_rng(1)
    first = rng.random(100) < 0.6
    second = first | (rng.random(100) < 0.3)
    sides = ([(["yes"], ["yes" if own else "no"]) for own in side] for side in (first, second))
    ours = differences(accuracy, *sides)["accuracy"]
    theirs = stats.bootstrap(
        (first, second),
        lambda a, b, axis: b.mean(axis) - a.mean(axis),
        paired=True,
        method="percentile",
        rng=rng,
    )
    assert ours.difference == pytest.approx(second.mean() - first.mean())
    assert ours[1:] == pytest.approx(theirs.confidence_interval, abs=0.011) and ours.is_clear


def test_codebook_use_as_worked_by_hand():
    expected = {"codes_used": 3, "perplexity": 2**1.5, "commonest_code": 0.5}
    assert codebook_use([None] * 2, [[7, 7], [1, 2]]) == pytest.approx(expected)
