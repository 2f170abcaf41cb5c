"""Trains for three steps on each of some meshes, in a process of its own with eight devices.

python -m tests.runner.meshes '{"dual": false, "draws": false, "settings": {"name": {...}}}'
"""

import functools
import json
import re
import sys

import jax
import numpy as np

from tests import support
from udop_jax.documents import synthetic
from udop_jax.layers.mode import Mode
from udop_jax.layers.placement import put
from udop_jax.models.udop.config import UdopConfig, VisionEncoderConfig
from udop_jax.models.weights import bind, initial_weights
from udop_jax.objectives import Lengths, self_supervised
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.runner import partitioning
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import Loss, TrainState, TrainStep
from udop_jax.text.vocabulary import Vocabulary


def run(config, batch, devices=8, partitions=1, shards=1, microbatch_size=None, **mode):
    placement = partitioning.PjitPartitioner(partitions, shards).placement(jax.devices()[:devices])
    sharder = functools.partial(partitioning.shardings, placement)
    weights, optimizer = initial_weights(config, 0, sharder), AdamW(0.003, warmup_steps=0)
    created = share(weights)
    state = TrainState(np.int32(0), weights, optimizer.init(jax.device_get(weights)))
    state = put(state, sharder(state))
    mode = Mode("float32", placement=placement, **mode)
    step = TrainStep(
        functools.partial(bind, config), optimizer, Loss(1e-4), mode, 0.1, 0, microbatch_size
    )
    compiled, rows = step.compiled(state), []
    for _ in range(3):
        state, metrics = compiled(state, placement.put_batch(batch))
        rows.append([float(metrics[name]) for name in ("loss", "gradient_norm")])
    return {"rows": rows, "created": created, "state": share(state)}


def share(tree):
    """Of the matrices' bytes, those that the first device holds. Norms and biases are small."""
    leaves = [
        x
        for path, x in jax.tree.leaves_with_path(tree)
        if x.ndim > 1 and not re.search("bias|scale", jax.tree_util.keystr(path))
    ]
    return sum(x.addressable_shards[0].data.nbytes for x in leaves) / sum(x.nbytes for x in leaves)


def main(dual, draws, settings):
    jax.config.update("jax_num_cpu_devices", 8)
    slips = list(map(synthetic.slip, range(16)))
    vocabulary = Vocabulary.train([" ".join(slip.pages[0].words) for slip in slips], 150)
    odd_size = len(vocabulary) | 1  # As UDOP's 33,201, which no mesh divides.
    vision = (
        support.VISION_DECODER if draws else None,
        VisionEncoderConfig(24, 4, 48, 1) if dual else None,
    )
    config = UdopConfig(32, 4, 8, 48, 2, 2, odd_size, False, *vision)
    objective = ImageReconstruction() if draws else self_supervised.LAYOUT_MODELING
    lengths, rng = Lengths(64, 64, 64, patches=9), np.random.default_rng(0)
    examples = [next(iter(objective(slip, vocabulary, lengths, rng))) for slip in slips]
    batch = support.collate(examples, 48, dual=dual)
    print(json.dumps({name: run(config, batch, **own) for name, own in settings.items()}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
