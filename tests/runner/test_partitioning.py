import json
import os
import subprocess
import sys
import types

import jax
import numpy as np
import pytest

from tests.support import ROOT, SHORT_COMPILES
from udop_jax import UdopError
from udop_jax.layers.placement import Placement
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.weights import weight_shapes
from udop_jax.runner import partitioning
from udop_jax.runner.configuration import parse_job
from udop_jax.runner.jobs import TrainJob

SETTINGS = {
    "data": {},
    "zero": {"shards": "all"},
    "model": {"devices": 4, "partitions": 4},
    "accumulation": {"microbatch_size": 1, "remat": "full"},
    "mixed": {"partitions": 2, "shards": 2},
    "all, as on a TPU": {
        "partitions": 2,
        "shards": 4,
        "microbatch_size": 2,
        "remat": "keep_attention",
        "platform": "tpu",
    },
}
SHARES = {"data": 1, "zero": 8, "model": 4, "accumulation": 1, "mixed": 4, "all, as on a TPU": 8}


@pytest.mark.parametrize(
    ("dual", "draws", "names"),
    [
        (False, False, ["zero", "mixed", "all, as on a TPU"]),
        *(
            pytest.param(dual, draws, list(SETTINGS), marks=pytest.mark.slow)
            for dual in (False, True)
            for draws in (False, True)
        ),
    ],
)
def test_every_mesh_gives_one_devices_losses_in_its_share_of_the_memory(dual, draws, names):
    settings = {"one": {"devices": 1}} | {name: SETTINGS[name] for name in names}
    request = json.dumps({"dual": dual, "draws": draws, "settings": settings})
    command = [sys.executable, "-m", "tests.runner.meshes", request]
    worker = subprocess.run(
        command, cwd=ROOT, env=os.environ | SHORT_COMPILES, capture_output=True, text=True
    )
    assert worker.returncode == 0, worker.stderr
    results = json.loads(worker.stdout)
    expected = np.array(results["one"]["rows"])
    assert expected[-1, 0] < expected[0, 0] - 1e-3
    for name in names:
        print(name, abs(results[name]["rows"] - expected).max(0))
        np.testing.assert_allclose(results[name]["rows"], expected, atol=1e-4, err_msg=name)
        for held in ("created", "state"):
            assert results[name][held] == 1 / SHARES[name], name


def pod(hosts, devices_per_host, partitions, shards=1):
    """A placement without real devices."""
    count = hosts * devices_per_host
    shape = {"replica": count // partitions // shards, "shard": shards, "model": partitions}
    devices = [types.SimpleNamespace(process_index=n // devices_per_host) for n in range(count)]
    mesh = types.SimpleNamespace(shape=shape, devices=np.array(devices))
    return Placement(mesh, partitioning.PjitPartitioner().placement().rules)


@pytest.mark.parametrize(
    ("partitions", "expected"),
    [
        (2, [(0, 4, True), (1, 4, True), (2, 4, True), (3, 4, True)]),
        (8, [(0, 2, True), (0, 2, False), (1, 2, True), (1, 2, False)]),
    ],
)
def test_hosts_that_share_a_model_read_the_same_shard(monkeypatch, partitions, expected):
    placement = pod(4, 4, partitions)
    for host, shard in enumerate(expected):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        assert partitioning.data_shard(placement) == shard


def test_a_mesh_that_does_not_fit_the_devices_or_the_model_is_named():
    with pytest.raises(UdopError, match="NUM_PARTITIONS is 2, but must divide the number of devi"):
        partitioning.PjitPartitioner(2).placement()
    with pytest.raises(UdopError, match="STATE_SHARDS x NUM_PARTITIONS is 8 x 1"):
        partitioning.PjitPartitioner(1, 8).placement()
    with pytest.raises(UdopError, match="hosts need equally many devices"):
        partitioning.data_shard(pod(3, 4, partitions=3))
    heads = {"sequence_bias": weight_shapes(UdopConfig())["decoder"]["sequence_bias"]}
    with pytest.raises(UdopError, match="NUM_PARTITIONS is 32, which does not divide the 16 heads"):
        partitioning.shardings(pod(8, 4, partitions=32), heads)


def test_t5xs_binding_sets_the_partitions():
    bindings = ["MODEL_DIR='x'", "partitioning.PjitPartitioner.num_partitions = 4"]
    assert parse_job(TrainJob, ["experiments/tiny.gin"], bindings).partitioner.num_partitions == 4
