import jax.numpy as jnp
import numpy as np
import pytest

from udop_jax.layers.dropout import Dropout

ONES = jnp.ones((400, 512))


def test_it_drops_its_share_and_keeps_the_mean():
    result = np.asarray(Dropout(0.1, 7)(ONES))
    assert (result == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert result.mean() == pytest.approx(1, abs=0.005)


def test_masks_are_independent_between_calls_forks_seeds_and_neighbours():
    dropout = Dropout(0.5, 0)
    masks = [dropout(ONES), dropout(ONES), Dropout(0.5, 1)(ONES)]
    masks += [Dropout(0.5, 0).fork(step)(ONES) for step in range(3)]
    masks += [jnp.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef([np.ravel(mask) for mask in masks])
    assert abs(correlations - np.eye(len(masks))).max() < 0.01


def test_the_same_seed_gives_the_same_mask():
    np.testing.assert_array_equal(*(Dropout(0.3, 5).fork(2)(ONES) for _ in range(2)))
