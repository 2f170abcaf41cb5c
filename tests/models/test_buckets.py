import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import read_all
from udop_jax.models.buckets import Buckets
from udop_jax.models.padding import Shape
from udop_jax.models.udop.batch import Collator
from udop_jax.objectives import Example, Lengths, self_supervised
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.tagging import Tagging
from udop_jax.runner.configuration import parse_job
from udop_jax.runner.jobs import TrainJob
from udop_jax.text.hugging_face import load_vocabulary

PRETRAINING = [
    self_supervised.JOINT_TEXT_LAYOUT,
    self_supervised.LAYOUT_MODELING,
    self_supervised.TEXT_RECOGNITION,
    ImageReconstruction(),
]


def example(inputs, targets):
    return Example(np.ones(inputs, np.int32), np.zeros((inputs, 4)), np.ones(targets, np.int32))


def test_buckets_follow_the_sample_and_the_largest_example_still_fits():
    sample = [(example(30, 5), 1), (example(100, 60), 1)]
    buckets = Buckets.fit(sample, Collator(None), Lengths(512, 256), most=3)
    sizes = [(30, 5), (31, 9), (101, 65), (512, 256)]
    shapes = [buckets.buckets[buckets.number(example(*size))].shape for size in sizes]
    assert shapes == [Shape(32, 8), Shape(104, 64), Shape(208, 128), Shape(512, 256)]
    assert Collator(None)([example(30, 5)], shapes[0]).padding_share == 5 / 40


def served(buckets, streams, batch_size, window, steps):
    """Each step's bucket and the examples' own, for hosts that each read one of the streams."""
    queues = [[] for _ in streams]
    for _ in range(steps):
        for queue, stream in zip(queues, streams, strict=True):
            queue += itertools.islice(stream, window - len(queue))
        numbers = [[number for number, _ in queue] for queue in queues]
        counts = np.array([np.bincount(own, minlength=len(buckets.buckets)) for own in numbers])
        chosen = buckets.choose(counts, batch_size)
        for queue, own in zip(queues, numbers, strict=True):
            places = buckets.fill(chosen, own, batch_size)
            assert len(places) == batch_size
            yield chosen, [queue.pop(place) for place in sorted(places, reverse=True)]


@given(st.lists(st.lists(st.integers(1, 200), min_size=1, max_size=5), min_size=1, max_size=4))
def test_hosts_with_any_lengths_fill_one_shape_and_starve_no_example(lengths):
    sample = [(example(size, 200 // size), 1) for size in (10, 40, 100)]
    buckets = Buckets.fit(sample, Collator(None), Lengths(200, 200), most=3)

    def stream(own):
        numbers = [buckets.number(example(size, 200 // size)) for size in own]
        return zip(itertools.cycle(numbers), itertools.count())

    taken = list(served(buckets, list(map(stream, lengths)), 2, window=8, steps=60))
    for chosen, examples in taken:
        assert all(buckets.buckets[chosen].holds(buckets.buckets[own]) for own, _ in examples)
    for host in range(len(lengths)):
        arrivals = {arrival for _, own in taken[host :: len(lengths)] for _, arrival in own}
        assert arrivals >= set(range(20))


@pytest.mark.parametrize("hosts", [1, 8])
@pytest.mark.parametrize("tagging", [False, True], ids=["pretraining", "tagging"])
@pytest.mark.parametrize("name", ["funsd", "cord"])
def test_default_buckets_keep_padding_under_a_quarter_on_real_pages(
    real_data, t5, name, tagging, hosts
):
    vocabulary, rng = load_vocabulary(t5), np.random.default_rng(0)
    documents = read_all(real_data / name, name, "train", 300)
    labels = tuple({entity.label for d in documents for entity in d.entities} - {None})
    collator, lengths = Collator(224), Lengths(1024, 512)

    required = ["MODEL_DIR='x'", "MIXTURE_OR_TASK_NAME='x'", "TRAIN_STEPS=1"]
    most = parse_job(TrainJob, [], required).length_buckets

    def examples(documents):
        objectives = [Tagging(labels)] if tagging else PRETRAINING
        return [e for o in objectives for d in documents for e in o(d, vocabulary, lengths, rng)]

    buckets = Buckets.fit([(e, 1) for e in examples(documents[::2])], collator, lengths, most)
    unseen = [(buckets.number(e), (e, collator.shape(e))) for e in examples(documents[1::2])]
    streams = [map(unseen.__getitem__, rng.integers(len(unseen), size=9999)) for _ in range(hosts)]
    padding = text = 0
    for chosen, batch in served(buckets, streams, 16, window=16 * (most + 1), steps=400):
        for _, (taken, own) in batch:
            padding += sum(buckets.buckets[chosen].shape) - sum(own)
            text += len(taken.inputs) + own.decoder
    assert padding / (padding + text) < 0.25
