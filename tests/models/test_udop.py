import dataclasses
import math
import re

import jax
import numpy as np
import pytest
import torch
from transformers import UdopForConditionalGeneration

import udop_jax as udop
from tests import support
from tests.support import read_all
from udop_jax.checkpoints.sources import export
from udop_jax.checkpoints.torch_names import from_torch
from udop_jax.checkpoints.udop_names import pairs
from udop_jax.documents import synthetic
from udop_jax.inference.engine import Engine
from udop_jax.layers.mode import Mode
from udop_jax.models.padding import Shape
from udop_jax.models.udop.batch import Collator
from udop_jax.models.weights import bind
from udop_jax.objectives import Lengths, page_examples
from udop_jax.runner.step import Loss

PROMPT, TARGET = "When is it due?", "Due date<loc_5><loc_6><loc_70><loc_80> 1 May"
EXACT = Mode("float32")


def invoice(seed=0, image=True):
    page = synthetic.page(seed).pages[0]
    return udop.Document((page if image else dataclasses.replace(page, image=None),))


def example(model, document):
    targets = model.vocabulary.encode(TARGET)
    return page_examples(document, model.vocabulary, Lengths(4096, 64), PROMPT, lambda *_: targets)[
        0
    ]


def exported(vocabulary, folder, **options):
    model = support.random_model(vocabulary, **options)
    export(model, folder)
    return model


@pytest.mark.parametrize(
    ("size", "image", "paper_variant"),
    [(224, True, False), (512, True, False), (224, False, False), (224, True, True)],
)
def test_scores_and_greedy_text_are_those_of_transformers(
    vocabulary, tmp_path, size, image, paper_variant
):
    model = exported(vocabulary, tmp_path, image_size=size, paper_variant=paper_variant)
    ours = udop.Predictor(Engine(model, EXACT))
    gap, text, expected = support.compare_with_pytorch(
        ours, tmp_path, invoice(image=image), PROMPT, TARGET, max_tokens=12
    )
    assert gap < 1e-3
    assert text == expected != ""


@pytest.mark.parametrize(("size", "image"), [(224, True), (512, True), (224, False)])
def test_gradients_are_those_of_transformers(vocabulary, tmp_path, size, image):
    model, document = exported(vocabulary, tmp_path, image_size=size), invoice(image=image)
    config, own = model.manifest.architecture, example(model, document)
    batch = support.collate([own], size, spare=(9, 3))
    ours = jax.jit(jax.grad(lambda w: Loss()(bind(config, w), batch, EXACT)[0]))(model.weights)

    theirs = UdopForConditionalGeneration.from_pretrained(tmp_path).eval()
    _, inputs = support.pytorch_inputs(tmp_path, document, PROMPT)
    theirs(**inputs, labels=torch.tensor(own.targets[None]).long()).loss.backward()
    gradients = {
        name: (torch.zeros_like(p) if p.grad is None else p.grad).numpy()
        for name, p in theirs.named_parameters(remove_duplicate=False)
    }
    expected = jax.tree.leaves(from_torch(gradients, pairs(config)))
    for (path, actual), wanted in zip(jax.tree.leaves_with_path(ours), expected, strict=True):
        assert np.linalg.norm(actual - wanted) <= 1e-3 * np.linalg.norm(wanted), path


def test_padding_and_neighbours_change_no_score(model):
    score = jax.jit(lambda b: bind(model.manifest.architecture, model.weights).score(b, EXACT))
    own = [example(model, document) for document in (invoice(1), invoice(2, image=False))]
    together = score(support.collate([*own, example(model, support.grid_page(50))], 224, (20, 9)))
    for row, each in enumerate(own):
        alone = score(support.collate([each], 224))
        np.testing.assert_allclose(
            together.log_probability[row, : len(each.targets)], alone.log_probability[0], atol=1e-4
        )


def test_training_never_holds_a_number_for_each_head_and_pair_of_positions(model):
    config = model.manifest.architecture
    batch = Collator(224)([example(model, invoice())], Shape(2048, 64))
    gradient = jax.grad(lambda weights: Loss()(bind(config, weights), batch, Mode())[0])
    shapes = re.findall(r"f32\[([\d,]+)\]", str(jax.make_jaxpr(gradient)(model.weights)))
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) < config.heads * 2048**2


def test_bfloat16_stays_close_to_float32(model):
    exact, fast = (
        udop.Predictor(Engine(model, mode)).score(invoice(), PROMPT, TARGET)
        for mode in (EXACT, Mode("bfloat16"))
    )
    assert 0 < abs(exact - fast).max() < 0.2


@pytest.mark.parametrize("image_size", [None, 224])
def test_no_pair_of_real_words_lands_in_another_bucket(model, real_data, image_size):
    from transformers.models.udop import modeling_udop as reference

    collator = Collator(image_size)
    encoder = bind(model.manifest.architecture, model.weights).encoder
    buckets = jax.jit(lambda inputs: encoder.bias(inputs).look_up().buckets)
    for document in read_all(real_data / "funsd", "funsd", most=4):
        own = example(model, document)
        boxes = torch.tensor(collator.lay_out(own)[1])[None]
        used, mask = boxes.shape[1], torch.ones(boxes.shape[:2])
        ours = np.asarray(buckets(collator([own], Shape(2048, 64)).inputs))[:, :used, :used]
        for digit, kind in [(ours // 1024, "horizontal"), (ours // 32 % 32, "vertical")]:
            theirs = reference.BIAS_CLASSES[kind](num_heads=1).get_bucket(mask, boxes)
            np.testing.assert_array_equal(digit, theirs)
