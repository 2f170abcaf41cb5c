import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import traverse_util

from tests import support
from udop_jax import UdopError
from udop_jax.checkpoints.mae import with_mae
from udop_jax.checkpoints.warm_start import WarmStart
from udop_jax.documents import synthetic
from udop_jax.layers import transformer
from udop_jax.layers.mode import Mode
from udop_jax.layers.patches import normalised, patchify, sine_positions, unpatchify
from udop_jax.layers.pattern import Pattern
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig, VisionEncoderConfig
from udop_jax.models.weights import bind, initial_weights
from udop_jax.objectives import Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction

ENCODER, DECODER = VisionEncoderConfig(32, 4, 40, 2), VisionDecoderConfig(16, 2, 24, 2)
DUAL = UdopConfig(24, 2, 8, 16, 1, 1, 2000, False, DECODER, ENCODER)
EXACT = Mode("float32")


@pytest.fixture(scope="module")
def mae(tmp_path_factory):
    sizes = ("hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers")
    config = transformers.ViTMAEConfig(
        image_size=64,
        layer_norm_eps=1e-6,
        **dict(zip(sizes, dataclasses.astuple(ENCODER), strict=True)),
        **{f"decoder_{n}": x for n, x in zip(sizes, dataclasses.astuple(DECODER), strict=True)},
    )
    torch.manual_seed(0)
    model = transformers.ViTMAEForPreTraining(config).eval()
    model.vit.embeddings.patch_embeddings.projection._is_hf_initialized = False
    model.vit.embeddings.initialize_weights()  # Or its positions stay zero.
    model.decoder.initialize_weights(16)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "pos" not in name:
                weight += torch.randn_like(weight) * (0.02 if "patch" in name else 0.2)
    folder = tmp_path_factory.mktemp("mae")
    model.save_pretrained(folder)
    return model, str(folder)


def fresh(config):
    weights = initial_weights(config, 0)
    return WarmStart(weights, frozenset(traverse_util.flatten_dict(weights, sep="/")), "")


def test_duals_vision_encoder_from_mae_is_maes(mae, vocabulary):
    theirs, folder = mae
    (example,) = ImageReconstruction()(
        synthetic.slip(0), vocabulary, Lengths(patches=16), np.random.default_rng(0)
    )
    inputs = support.collate([example], 64, dual=True).inputs
    weights = with_mae(fresh(DUAL), DUAL, folder).weights
    ours = jax.jit(lambda w: bind(DUAL, w).vision_encoder(inputs, EXACT).states)(weights)

    pixels = torch.tensor(unpatchify(normalised(patchify(inputs.pixels)))).float()
    order = torch.tensor(example.masked_patches + np.arange(16) / 100)[None]
    expected = theirs.vit(pixels.permute(0, 3, 1, 2), noise=order).last_hidden_state
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)


def test_the_vision_decoders_layers_from_mae_are_maes_but_for_cross_attention(mae):
    theirs, folder = mae
    weights = with_mae(fresh(DUAL), DUAL, folder).weights
    weights["vision_decoder"]["layers"]["cross_attention"]["output"]["kernel"] *= 0
    decoder = bind(DUAL, weights).vision_decoder
    states = np.random.default_rng(0).normal(size=(1, 17, 32)).astype("f")

    def apply(layer, x, mode):
        memory = transformer.Memory(layer.cross_attention.keys_values(x, mode), Pattern())
        return layer(x, Pattern(), memory, mode)[0]

    # With MAE's class token in front, which ours does without.
    x = decoder.visible_projection(states, "float32") + np.pad(
        sine_positions(4, 16), [(1, 0), (0, 0)]
    )
    x = decoder.final_norm(transformer.scan(decoder.layers, apply, x, EXACT))
    expected = theirs.decoder(torch.tensor(states), torch.arange(16)[None]).logits
    np.testing.assert_allclose(decoder.output(x, "float32")[:, 1:], expected.detach(), atol=1e-4)


def test_udop_takes_the_patch_embedding_and_the_decoder_but_keeps_what_it_had(mae):
    config = dataclasses.replace(DUAL, width=32, vision_encoder=None)
    start = fresh(config)
    report = with_mae(start, config, mae[1]).report
    assert "encoder/patch_embedding" in report and "vision_decoder/output" in report
    trained = dataclasses.replace(start, new={path for path in start.new if "vision" in path})
    kept = with_mae(trained, config, mae[1]).weights["encoder"]
    jax.tree.map(np.testing.assert_array_equal, kept, start.weights["encoder"])


def test_an_mae_of_another_size_is_refused_with_its_sizes(mae):
    config = dataclasses.replace(DUAL, vision_encoder=None, vision_decoder=None)
    with pytest.raises(UdopError, match=r"fits no new part .*width=32"):
        with_mae(fresh(config), config, mae[1])


@pytest.mark.parametrize(
    ("part", "kept", "message"),
    [
        ("mask_token", None, "lack vision_decoder/masked_placeholder"),
        ("layernorm_after.bias", None, r"lack vit\.\*\.0\.layernorm_after\.bias"),
        ("decoder_pred.weight", 5, r"output/kernel has shape \(16, 5\)"),
    ],
)
def test_an_mae_with_a_missing_or_cut_weight_is_refused(mae, tmp_path, part, kept, message):
    whole = mae[0].state_dict()
    weights = {name: x for name, x in whole.items() if part not in name}
    weights |= {name: x[:kept] for name, x in whole.items() if kept and part in name}
    mae[0].save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(UdopError, match=message):
        with_mae(fresh(DUAL), DUAL, str(tmp_path))
