import dataclasses
import multiprocessing

import numpy as np
import pytest

from udop_jax import tasks
from udop_jax.errors import UdopError
from udop_jax.models.udop.batch import Collator
from udop_jax.objectives import Lengths, page_examples
from udop_jax.runner.batches import Batches
from udop_jax.runner.data import DataSettings


@pytest.mark.slow
def test_readers_in_processes_give_what_as_many_hosts_would(vocabulary):
    def unimportable(document, vocabulary, lengths, rng):
        return page_examples(
            document, vocabulary, lengths, "Draw.", lambda *_: [rng.integers(3, 99)]
        )

    tasks.add_task("sent_to_readers", unimportable, dataset="synthetic")
    tasks.use_vocabulary(vocabulary)
    shape = Lengths(patches=4), Collator(32)
    settings = DataSettings({"sent_to_readers": 1}, "", "train", False, *shape, 4, 1, 0, 0, 1)
    settings = dataclasses.replace(settings, shards=2)

    def tokens(batches):
        batch = batches.collate(batches.choose(1))
        batches.consume()
        return np.hstack([batch.inputs.tokens, batch.targets])

    with Batches(settings, range(2), {}) as both:
        tokens(both)
        position, expected = both.position(), tokens(both)
        multiprocessing.active_children()[0].kill()
        with pytest.raises(UdopError, match="a process that reads the data has ended"):
            tokens(both)
    assert not multiprocessing.active_children()
    for shard in range(2):
        with Batches(settings, range(shard, shard + 1), {}) as fresh:
            tokens(fresh)
            np.testing.assert_array_equal(tokens(fresh), expected[2 * shard :][:2])
        with Batches(settings, range(shard, shard + 1), position) as resumed:
            np.testing.assert_array_equal(tokens(resumed), expected[2 * shard :][:2])
