"""transformers' side of the benchmarks. As a script, it is the peer of `udop predict --ask`:

python tools/peer.py EXPORTED_MODEL FILE QUESTION PEER
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import udop_jax as udop
from udop_jax.models.padding import padded, pixels_of
from udop_jax.objectives.encoder.inputs import BOX_STEPS
from udop_jax.objectives.example import Example

Step = Callable[[Sequence[Example]], float]

_BLOCKS = ("UdopBlock", "RelativePositionBiasAggregated", "LayoutLMv3Layer")
_NOT_SCORED = -100


class Peer(NamedTuple):
    """`compiled` is "blocks" or "whole", for what `torch.compile` takes at a time, or "no"."""

    dtype: str
    attention: str
    compiled: str = "no"

    def __str__(self) -> str:
        return "/".join(self).removesuffix("/no")

    def load(self, folder: Path, dropout: float | None = None) -> Any:
        """To train, give a `dropout` rate. The weights then stay in float32, as ours do."""
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        config = transformers.AutoConfig.from_pretrained(folder)
        for name in vars(config):
            if "dropout" in name:
                setattr(config, name, dropout or 0.0)
        model = getattr(transformers, config.architectures[0]).from_pretrained(
            folder,
            config=config,
            attn_implementation=self.attention,
            dtype=self.dtype if dropout is None else "float32",
        )
        if self.compiled != "no":
            torch._dynamo.config.recompile_limit = 256  # Each layer of a cache is a case.
            blocks = [own for own in model.modules() if type(own).__name__ in _BLOCKS]
            whole = [model, model.get_encoder()] if model.can_generate() else [model]
            for module in blocks if self.compiled == "blocks" else whole:
                module.compile()
        return model


def _inputs(model: Any, examples: Sequence[Example]) -> dict[str, Any]:
    """Padded to the longest."""
    import torch
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    def rows(arrays: list[np.ndarray], filler: int, dtype: type = np.int64) -> Any:
        shape = max(own.shape for own in arrays)
        return torch.tensor(padded(arrays, shape, filler, dtype), device=model.device)

    config, is_udop = model.config, model.config.model_type == "udop"
    size = config.image_size if is_udop else config.input_size
    scales = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD) if is_udop else (0.5, 0.5)
    mean, deviation = torch.tensor(scales, device=model.device)
    pixels = torch.tensor(pixels_of(examples, size), device=model.device)
    boxes = rows([own.boxes for own in examples], 0, np.float32)
    labels = rows([own.targets if is_udop else own.tags for own in examples], -1)
    return {
        "input_ids": rows([own.inputs for own in examples], config.pad_token_id),
        "attention_mask": rows([np.ones_like(own.inputs) for own in examples], 0),
        "bbox": boxes if is_udop else (boxes * BOX_STEPS).round().long(),
        "pixel_values": ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2).to(model.dtype),
        "labels": labels.where(labels >= 0, _NOT_SCORED),
    }


def training(model: Any, dtype: str) -> Step:
    """Returns the loss."""
    import torch

    optimizer = torch.optim.AdamW(model.train().parameters(), 5e-8, (0.9, 0.98), fused=True)
    model.config.use_cache = False

    def step(examples: Sequence[Example]) -> float:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(**_inputs(model, examples)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def prediction(model: Any, dtype: str) -> Step:
    """All in `dtype`. UDOP writes as many tokens as the longest target has; returns how many."""
    import torch

    model = model.eval().to(getattr(torch, dtype))

    @torch.inference_mode()
    def step(examples: Sequence[Example]) -> float:
        inputs = _inputs(model, examples)
        count = inputs.pop("labels").shape[1] - 1  # Without the EOS that ends each target.
        if not model.can_generate():
            return float(model(**inputs).logits.cpu().shape[1])
        tokens = model.generate(**inputs, min_new_tokens=count, max_new_tokens=count)
        return float(tokens.cpu().shape[1] - 1)

    return step


def main(folder: str, file: str, question: str, name: str) -> None:
    """As an exported model's README has it."""
    import torch

    peer = Peer(*name.split("/"))
    model = peer.load(Path(folder)).eval()

    @torch.inference_mode()
    def generate(inputs: dict[str, np.ndarray], most: int) -> tuple[list[int], list[float]]:
        tensors = {name: torch.tensor(array) for name, array in inputs.items()}
        tensors["pixel_values"] = tensors["pixel_values"].to(model.dtype)
        most -= 1  # Our side forces the last, its EOS.
        own = model.generate(
            **tensors, max_new_tokens=most, output_scores=True, return_dict_in_generate=True
        )
        scores = model.compute_transition_scores(own.sequences, own.scores, normalize_logits=True)
        return own.sequences[0, 1:].tolist(), scores[0].tolist()

    print(udop.Exported(folder, generate).ask(udop.read(file), question))


if __name__ == "__main__":
    main(*sys.argv[1:])
