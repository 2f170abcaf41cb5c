import numpy as np
import pytest

from udop_jax.documents.datasets import dataset_format
from udop_jax.models.udop.batch import Collator, Shape
from udop_jax.models.udop.buckets import Buckets, padding_share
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
    assert padding_share(Collator(None)([example(30, 5)], shapes[0])) == 5 / 40


@pytest.mark.parametrize("tagging", [False, True], ids=["pretraining", "tagging"])
@pytest.mark.parametrize("name", ["funsd", "cord"])
def test_default_buckets_keep_padding_under_a_quarter_on_real_pages(real_data, t5, name, tagging):
    layout, vocabulary, rng = (
        dataset_format(real_data / name),
        load_vocabulary(t5),
        np.random.default_rng(0),
    )
    documents = list(map(layout.read, layout.files(real_data / name)["train"][:300]))
    labels = tuple({entity.label for d in documents for entity in d.entities} - {None})
    collator, lengths = Collator(224), Lengths(1024, 512)

    required = ["MODEL_DIR='x'", "MIXTURE_OR_TASK_NAME='x'", "TRAIN_STEPS=1"]
    most = parse_job(TrainJob, [], required).length_buckets

    def examples(documents):
        objectives = [Tagging(labels)] if tagging else PRETRAINING
        return [e for o in objectives for d in documents for e in o(d, vocabulary, lengths, rng)]

    buckets = Buckets.fit([(e, 1) for e in examples(documents[::2])], collator, lengths, most)
    padding = text = 0
    for unseen in examples(documents[1::2]):
        own = collator.shape(unseen)
        padding += sum(buckets.buckets[buckets.number(unseen)].shape) - sum(own)
        text += len(unseen.inputs) + own.decoder
    assert padding / (padding + text) < 0.25
