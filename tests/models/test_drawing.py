import dataclasses
import functools

import jax
import numpy as np
import pytest
from PIL import Image

from tests import support
from udop_jax import Document
from udop_jax.documents import synthetic
from udop_jax.documents.images import square_pixels
from udop_jax.layers.mode import Mode
from udop_jax.models.weights import bind
from udop_jax.objectives import Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.runner.step import Loss

SIZE, EXACT = 64, Mode("float32")


@pytest.fixture(scope="module", params=["unified", "dual"])
def model(request, vocabulary):
    dual = request.param == "dual"
    return support.random_model(vocabulary, SIZE, vision_decoder=support.VISION_DECODER, dual=dual)


@functools.partial(jax.jit, static_argnums=0)
def outputs(config, weights, batch):
    network = bind(config, weights)
    loss = Loss()(network, batch, EXACT)[0]
    return network.encode(batch.inputs, EXACT).states, network.draw(batch, EXACT).patches, loss


def run(model, examples, spare=(0, 0)):
    config = model.manifest.architecture
    return outputs(config, model.weights, support.collate(examples, SIZE, spare, config.dual))


def example(model, seed=0):
    lengths, rng = Lengths(patches=16), np.random.default_rng(seed)
    document = Document(synthetic.slip(seed).pages)
    return ImageReconstruction()(document, model.vocabulary, lengths, rng)[0]


def with_noise(example, patches):
    where = np.kron(patches.reshape(4, 4), np.ones((16, 16), bool))[..., None]
    noise = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
    pixels = np.where(where, noise, square_pixels(example.image, SIZE))
    return dataclasses.replace(example, image=Image.fromarray(pixels))


def test_masked_pixels_reach_neither_the_encoder_nor_the_drawing(model):
    own = example(model)
    masked = own.masked_patches
    states, drawn, _ = run(model, [own])
    same_states, same_drawn, _ = run(model, [with_noise(own, masked)])
    np.testing.assert_array_equal(states, same_states)
    np.testing.assert_array_equal(drawn, same_drawn)
    _, other, _ = run(model, [with_noise(own, ~masked)])
    assert abs(other - drawn)[0, masked].max() > 1e-2


def test_the_loss_is_the_squared_error_of_the_masked_patches(model):
    own = example(model)
    _, drawn, loss = run(model, [own])
    true = (square_pixels(own.image, SIZE) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    errors = [
        np.square(drawn[0, patch] - true[patch // 4 * 16 :, patch % 4 * 16 :][:16, :16].ravel())
        for patch in np.flatnonzero(own.masked_patches)
    ]
    assert loss == pytest.approx(np.mean(errors), rel=1e-4)


def test_the_drawing_depends_on_the_characters_and_on_their_boxes(model):
    own = example(model)
    drawn = run(model, [own])[1]
    for change in (
        {"characters": own.characters + 1},
        {"character_boxes": own.character_boxes / 2},
    ):
        assert abs(run(model, [dataclasses.replace(own, **change)])[1] - drawn).max() > 1e-2


def test_padding_and_neighbours_change_no_drawing(model):
    neighbour = dataclasses.replace(example(model, 1), masked_patches=np.arange(16) == 0)
    together = run(model, [example(model), neighbour], spare=(7, 9))[1]
    np.testing.assert_allclose(together[0], run(model, [example(model)])[1][0], atol=1e-4)
