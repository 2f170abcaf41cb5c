import dataclasses
import functools

import jax
import numpy as np
import pytest

from udop_jax import Document
from udop_jax.documents import synthetic
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import normalised, patchify
from udop_jax.models.architectures import collator
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.padding import Shape
from udop_jax.models.udop.batch import Collator
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig, VisionEncoderConfig
from udop_jax.models.weights import bind, initial_weights
from udop_jax.objectives import Lengths, self_supervised
from udop_jax.objectives.encoder.pretraining import Pretraining
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import Loss, TrainState, TrainStep

STEPS = 260
OPTIMIZER = AdamW(1e-2, 40, decay_steps=STEPS, multipliers={"token_embedding": 5})
OBJECTIVES = [
    self_supervised.JOINT_TEXT_LAYOUT,
    self_supervised.LAYOUT_MODELING,
    self_supervised.TEXT_RECOGNITION,
    ImageReconstruction(),
]


@functools.cache
def compiled_step(config):
    network = functools.partial(bind, config)
    return jax.jit(TrainStep(network, OPTIMIZER, Loss(), Mode("bfloat16"), 0.0, 0))


def eight_pages(objective, vocabulary, dual):
    examples, lengths = [], Lengths(64, 32, 32, patches=4)
    for seed in range(8):
        (page,) = synthetic.slip(seed).pages
        short = dataclasses.replace(page, words=page.words[:4], boxes=page.boxes[:4])
        rng = np.random.default_rng(seed)
        examples.append(objective(Document((short,)), vocabulary, lengths, rng)[0])
    return Collator(32, dual)(examples, Shape(68, 32))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: objective.kind)
@pytest.mark.parametrize(
    "dual", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["unified", "dual"]
)
def test_eight_pages_can_be_overfitted_without_touching_the_other_decoder(
    vocabulary, objective, dual
):
    vision = VisionDecoderConfig(64, 4, 64, 1), VisionEncoderConfig(32, 2, 32, 1) if dual else None
    config = UdopConfig(48, 4, 12, 64, 1, 1, len(vocabulary), False, *vision)
    batch, weights = eight_pages(objective, vocabulary, dual), initial_weights(config, 0)
    state = TrainState(np.int32(0), weights, OPTIMIZER.init(weights))
    for _ in range(STEPS):
        state, metrics = compiled_step(config)(state, batch)

    if batch.draws:
        masked = normalised(patchify(batch.inputs.pixels))[batch.inputs.masked_patches]
        assert metrics["loss"] < 0.05 * masked.var()
    else:
        assert metrics["accuracy"] == 1 and metrics["loss"] < 0.05
    idle = "decoder" if batch.draws else "vision_decoder"
    jax.tree.map(np.testing.assert_array_equal, state.weights[idle], weights[idle])


def test_layoutlmv3_overfits_eight_pages_on_all_three_losses(encoder_vocabulary):
    examples, rng = [], np.random.default_rng(0)
    for seed in range(8):
        (page,) = synthetic.slip(seed).pages
        codes = np.arange(196) // 28 + seed  # They differ by the place and by the page.
        document = Document((dataclasses.replace(page, image_codes=codes),))
        examples.append(next(Pretraining()(document, encoder_vocabulary, Lengths(32), rng)))
    sizes = {"vocabulary_size": len(encoder_vocabulary), "pretrains": True, "image_codes": 16}
    config = LayoutLMv3Config(48, 2, 64, 1, 8, **sizes)
    batch, weights = collator(config, 224)(examples, Shape(32, 0)), initial_weights(config, 0)
    state = TrainState(np.int32(0), weights, OPTIMIZER.init(weights))
    step = jax.jit(
        TrainStep(functools.partial(bind, config), OPTIMIZER, Loss(), Mode("float32"), 0.0, 0)
    )
    for _ in range(STEPS):
        state, metrics = step(state, batch)
    assert set(batch.labels["alignment"].ravel().tolist()) == {-1, 0, 1}
    for name in ("text", "image", "alignment"):
        assert metrics[f"{name}_accuracy"] == 1 and metrics[f"{name}_loss"] < 0.05, name
