import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import udop_jax as udop
from tests.support import grid_page
from udop_jax.documents import synthetic
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.objectives.tagging import Tagging


@pytest.fixture(scope="module")
def predictor(model_folder):
    return udop.load(model_folder, dtype="float32")


def test_every_word_gets_one_label_whatever_shares_its_batch(predictor):
    odd = ["Date", "Date", "", "</s>", "請求書", "x" * 3000]
    documents = [
        udop.Document.from_words(odd, [[2, 2, 9, 9]] * len(odd), size=(99, 99)),
        grid_page(1000),
        synthetic.page(0),
        grid_page(0),
    ]
    together = predictor.tag(documents)
    for document, words in zip(documents, together, strict=True):
        page = document.pages[0]
        assert tuple(word.text for word in words) == page.words
        assert [list(word.box) for word in words] == page.boxes.tolist()
        assert all(0.2 <= word.confidence <= 1 for word in words)
    alone = predictor.tag(documents[2])
    assert [word.label for word in alone] == [word.label for word in together[2]]
    np.testing.assert_allclose(
        *([w.confidence for w in ws] for ws in (alone, together[2])), atol=1e-4
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_decoding_agrees_with_scoring_its_result(model, beams):
    engine = Engine(model, Mode("float32"))
    queries = Tagging(("a",)).queries(synthetic.page(1), model.vocabulary, model.manifest.lengths)
    (decoded,) = engine.decode(queries, None, beams)
    (scores,) = engine.score([dataclasses.replace(queries[0], targets=decoded.tokens)])
    free = queries[0].targets[: len(scores)] < 0
    np.testing.assert_allclose(decoded.log_probabilities[free], scores[free], atol=1e-4)


def test_the_image_size_can_differ_from_trainings_or_be_none(model_folder, predictor):
    page = synthetic.page(0).pages[0]
    scores = [
        udop.load(model_folder, dtype="float32", image_size=size).score(
            udop.Document((page,)), "?", "a"
        )
        for size in (64, 0)
    ]
    blind = predictor.score(udop.Document((dataclasses.replace(page, image=None),)), "?", "a")
    np.testing.assert_allclose(scores[1], blind, atol=1e-5)
    assert abs(scores[0] - blind).max() > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.tag("scan.png"), "expected a Document"),
        (lambda p: p.tag(grid_page(1), task="form_tagging"), "did you mean 'forms_tagging'"),
        (lambda p: p.generate(grid_page(1), "why " * 300), "leaves no room"),
        (lambda p: p.generate(grid_page(1), "?", 0), "max_tokens"),
        (lambda p: p.generate(grid_page(1), "?", beams=0), "beams"),
    ],
)
def test_bad_arguments_are_explained(predictor, call, message):
    with pytest.raises(udop.UdopError, match=message):
        call(predictor)


def test_prediction_and_conversion_work_without_tensorflow_gin_or_pytorch(model_folder, tmp_path):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "seqio", "gin", "torch", "transformers"]))
import udop_jax as udop, udop_jax.runner.step
from udop_jax.cli.main import run
assert run(["convert", {str(model_folder)!r}, {str(tmp_path)!r}]) == 0
page = udop.Document.from_words(["a"], [[2, 2, 9, 9]], size=(99, 99))
print(len(udop.load({str(tmp_path)!r}).tag(page)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "1\n", result.stderr
