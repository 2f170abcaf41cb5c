"""Run as a script, with four devices, this prints what decoding on them gives and exchanges."""

import json
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests import support


@pytest.mark.slow
@pytest.mark.parametrize(("beams", "stride"), [(1, 3), (2, 1)])
def test_devices_decode_their_own_rows_as_one_device_would(model_folder, beams, stride):
    command = [sys.executable, "-m", "tests.inference.test_meshes", model_folder, beams, stride]
    environment = os.environ | support.SHORT_COMPILES | {"JAX_NUM_CPU_DEVICES": "4"}
    printed = subprocess.check_output(list(map(str, command)), cwd=support.ROOT, env=environment)
    one, four = json.loads(printed)
    assert four["tokens"] == one["tokens"]
    assert 0 < four["largest_exchange"] <= np.size(four["tokens"])  # The results, and no more.


def decoded(folder, beams, stride, devices):
    import functools

    import jax

    from udop_jax.inference.engine import _decode, _encode, open_engine
    from udop_jax.layers.mode import Mode
    from udop_jax.models.padding import Shape
    from udop_jax.objectives.tagging import Tagging
    from udop_jax.runner import partitioning

    placement = partitioning.PjitPartitioner().placement(jax.devices()[:devices])
    sharder = functools.partial(partitioning.shardings, placement)
    engine = open_engine(folder, Mode("float32", placement=placement), 0, {"targets": 16}, sharder)
    model = engine.model
    queries = Tagging(("a",)).queries(
        support.grid_page(60), model.vocabulary, model.manifest.lengths
    )
    batch = placement.put_batch(model.manifest.collator(queries[:4], Shape(64, 16)))
    parts = [engine._apply(_encode, batch.inputs)] * 2
    template = placement.put_batch(np.repeat(batch.targets, 2, axis=0))
    arrays = model.weights, parts, template, engine._stepping, None
    statics = model.manifest.architecture, engine.mode, beams, stride
    compiled = _decode.lower(*arrays, *statics).compile()
    exchanges = re.findall(r"= (.*?) (?:all-\w+|all-to-all|collective-\w+)\(", compiled.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(exchanges))
    sizes = [math.prod(map(int, shape.split(","))) for shape in shapes]
    return {"tokens": compiled(*arrays)[0].tolist(), "largest_exchange": max(sizes, default=0)}


if __name__ == "__main__":
    print(json.dumps([decoded(sys.argv[1], *map(int, sys.argv[2:]), own) for own in (1, 4)]))
