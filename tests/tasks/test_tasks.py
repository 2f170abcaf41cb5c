import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import seqio

from tests.support import grid_page
from udop_jax import Document, UdopError, tasks
from udop_jax.datasets.corpus import Ocr
from udop_jax.datasets.formats import downloaded
from udop_jax.documents import synthetic
from udop_jax.documents.images import upright
from udop_jax.objectives import Lengths, page_examples
from udop_jax.objectives.tagging import Tagging
from udop_jax.tasks.prepare import prepare, prepare_corpus
from udop_jax.tasks.sources import PreparedSource, data_dir, dataset_folder
from udop_jax.tensorflow_bridge import plain_errors

LENGTHS = {"inputs": 96, "targets": 96}
SUFFIXES = [
    *"joint_text_layout layout_modeling text_recognition image_reconstruction".split(),
    *"pretrain tagging".split(),
]


@pytest.fixture(autouse=True)
def own_vocabulary(vocabulary):
    tasks.use_vocabulary(vocabulary)


def first(name, count, **options):
    dataset = seqio.get_mixture_or_task(name).get_dataset(LENGTHS, **{"shuffle": False} | options)
    return list(dataset.take(count).as_numpy_iterator())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stock_seqio_gives_examples_that_fit_and_repeat_with_their_seed(suffix):
    examples, again = (first(f"synthetic_{suffix}", 6, shuffle=True, seed=3) for _ in range(2))
    for example, same in zip(examples, again, strict=True):
        assert example["boxes"].shape == (len(example["inputs"]), 4)
        draws = len(example["masked_patches"]) == 196
        assert [example["inputs"][-1], *example["targets"][-1:]] == ([1] if draws else [1, 1])
        assert upright(example["image"]).width > 224
        np.testing.assert_equal(example, same)


def test_seqio_gives_the_ids_and_boxes_that_prediction_builds(vocabulary):
    tagging = Tagging(synthetic.LABELS, "Word Tagging on synthetic pages.")
    pages = map(synthetic.page, range(3))
    queries = [q for page in pages for q in tagging.queries(page, vocabulary, Lengths(256, 256))]
    task = seqio.get_mixture_or_task("synthetic_tagging")
    dataset = task.get_dataset({"inputs": 256, "targets": 256}, "validation", shuffle=False)
    examples = dataset.take(3).as_numpy_iterator()
    for query, example in zip(queries, examples, strict=True):
        np.testing.assert_array_equal(query.inputs, example["inputs"])
        np.testing.assert_array_equal(query.boxes, example["boxes"])


def test_a_researchers_task_mixes_with_ours(vocabulary):
    def first_word(document, vocabulary, lengths, rng):
        target = vocabulary.encode(document.pages[0].words[0])
        return page_examples(document, vocabulary, lengths, "First word.", lambda *_: target)

    tasks.add_task("first_word", first_word, dataset="synthetic")
    seqio.MixtureRegistry.add("mixed", ["first_word", "synthetic_layout_modeling"], default_rate=1)
    decode = seqio.get_mixture_or_task("mixed").output_features["inputs"].vocabulary.decode
    prompts = {decode(example["inputs"]) for example in first("mixed", 20, seed=0)}
    assert prompts == {"First word.", "Layout Modeling."}


def test_an_example_that_seqio_would_trim_is_an_error():
    def wordy(document, vocabulary, lengths, rng):
        return page_examples(document, vocabulary, lengths, "?", lambda *_: [5] * 500)

    tasks.add_task("wordy", wordy, dataset="synthetic")
    with pytest.raises(UdopError, match=r"wordy made .* 501 targets"), plain_errors():
        first("wordy", 1)


def test_documents_come_back_from_tfds_as_they_went_in():
    pages = (synthetic.page(0).pages[0], grid_page(0).pages[0], grid_page(3, "語{}").pages[0])
    original = dataclasses.replace(synthetic.page(0), pages=pages)
    assert prepare("stored", {"train": [original], "test": [grid_page(0)]}) == {
        "train": 1,
        "test": 1,
    }
    (back,) = PreparedSource("stored").documents("train")
    assert (back.name, back.entities, back.labels) == (
        original.name,
        original.entities,
        original.labels,
    )
    for page, own in zip(pages, back.pages, strict=True):
        assert (own.words, own.size) == (page.words, page.size)
        np.testing.assert_array_equal(own.boxes, page.boxes)
        np.testing.assert_array_equal(own.lines, page.lines)
    np.testing.assert_array_equal(upright(back.pages[0].image), pages[0].image)
    assert back.pages[2].image is None
    assert next(PreparedSource("stored").documents("test")).pages[0].words == ()


def test_preparing_again_replaces_the_data_but_a_failure_keeps_it(forms):
    def words():
        return [
            len(document.pages[0].words) for document in PreparedSource("again").documents("train")
        ]

    prepare("again", {"train": [grid_page(1)]})
    prepare("again", {"train": [grid_page(2)]})
    assert words() == [2]
    (forms / "training_data/annotations/2.json").write_text("{")
    with pytest.raises(UdopError, match=r"^\S*2\.json: not a FUNSD annotation"):
        prepare_corpus("again", downloaded(forms, "funsd"), Ocr())
    assert words() == [2]
    assert not list(data_dir().glob(".*"))


def test_a_mixture_takes_a_slice_of_a_split():
    prepare("sliced", {"train": [Document(grid_page(5).pages, str(n)) for n in range(10)]})
    tasks.add_dataset_tasks("sliced")
    assert len(first("sliced_layout_modeling", 99, split="train[80%:]")) == 2
    assert len(first("sliced_pretrain", 9, split="train[:80%]")) == 9


def test_a_dataset_that_is_not_prepared_says_how_to_prepare_it():
    with pytest.raises(UdopError, match="udop prepare FOLDER --name absent"):
        PreparedSource("absent").num_input_examples("train")


def test_tfds_does_not_probe_cloud_storage():
    from tensorflow_datasets.core.utils import gcs_utils

    assert gcs_utils._is_gcs_disabled


def test_a_program_exits_with_an_iterator_still_alive():
    program = """
import seqio, udop_jax.tasks
examples = iter(seqio.get_mixture_or_task("synthetic_pretrain").get_dataset({"inputs": 128}))
print(int(next(examples)["inputs"][-1]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=180)
    assert (result.returncode, result.stdout) == (0, b"1\n")


def test_the_old_dataset_is_put_back_if_the_new_one_cannot_take_its_place(monkeypatch):
    prepare("precious", {"train": [grid_page(1)]})
    rename, folder = Path.rename, dataset_folder("precious")

    def failing(path, target):
        if target == folder and path.name == folder.name:
            raise OSError("no")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(OSError, match="no"):
        prepare("precious", {"train": [grid_page(2)]})
    assert next(PreparedSource("precious").documents("train")).pages[0].words == ("w0",)
