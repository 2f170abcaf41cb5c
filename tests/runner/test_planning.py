import functools
import json
import subprocess
import sys
import types

import jax
import numpy as np
import pytest

from tests import support
from udop_jax import UdopError
from udop_jax.cli.main import run
from udop_jax.layers import mode as modes
from udop_jax.layers.mode import Mode
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.weights import bind, weight_shapes
from udop_jax.objectives import Example
from udop_jax.runner.chips import Pod, chip_of
from udop_jax.runner.optimizer import AdamW
from udop_jax.runner.step import Loss, TrainState, TrainStep

PAPER = "experiments/paper_large_40gb.gin"


@pytest.mark.parametrize(
    ("name", "chip", "devices"),
    [
        ("16xA100-40GB", "A100-40GB", 16),
        ("16 a100 40gb", "A100-40GB", 16),
        ("H100", "H100", 1),
        ("v5e-256", "v5e", 256),
        ("v5litepod-16", "v5e", 16),
        ("v4-32", "v4", 16),
        ("8xV100-32GB", "V100-32GB", 8),
    ],
)
def test_pods_go_by_their_usual_names(name, chip, devices):
    assert (Pod.named(name).chip.name, Pod.named(name).devices) == (chip, devices)


@pytest.mark.parametrize("name", ["8xA100", "0xH100", "v4-3", "v5e-99999", ""])
def test_a_pod_that_is_ambiguous_or_impossible_is_refused(name):
    with pytest.raises(UdopError):
        Pod.named(name)


@pytest.mark.parametrize(
    ("kind", "tflops"),
    [("NVIDIA A100-SXM4-40GB", 312), ("NVIDIA H100 80GB HBM3", 989), ("TPU v5 lite", 197)],
)
def test_devices_are_known_by_jaxs_names_for_them(kind, tflops):
    assert chip_of(kind).tflops == tflops


@pytest.mark.parametrize(("capability", "dtype"), [("7.0", "float32"), ("8.0", "bfloat16")])
def test_a_gpu_before_the_a100_runs_float32(monkeypatch, capability, dtype):
    client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 12030")
    gpu = types.SimpleNamespace(platform="gpu", compute_capability=capability, client=client)
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    assert modes.native_dtype.__wrapped__() == dtype


def traced_step(layers, remat="none", microbatch_size=None):
    config = UdopConfig(32, 4, 8, 128, layers, layers, 50, vision_decoder=None)
    example = Example(np.ones(64, np.int32), np.zeros((64, 4)), np.ones(64, np.int32))
    mode, weights = Mode("float32", remat=remat), weight_shapes(config)
    step = TrainStep(functools.partial(bind, config), AdamW(), Loss(), mode, 0, 0, microbatch_size)
    state = TrainState(np.int32(0), weights, jax.eval_shape(AdamW().init, weights))
    return step.compiled(state).trace(state, support.collate([example] * 8, None))


def test_the_steps_program_does_not_grow_with_depth():
    shallow, deep = (traced_step(layers).lower().as_text().count("\n") for layers in (2, 24))
    assert deep == shallow


@pytest.mark.slow
def test_each_remat_policy_and_accumulation_need_less_memory():
    settings = [("none", None), ("keep_attention", None), ("full", None), ("full", 1)]
    compiled = (traced_step(24, *own).lower().compile() for own in settings)
    sizes = [own.memory_analysis().temp_size_in_bytes for own in compiled]
    assert sizes == sorted(set(sizes), reverse=True)


def test_the_plans_figures_follow_from_the_job(quick, tmp_path):
    macros = {
        "STAGES": [{"epochs": 2}],
        "BATCH_SIZE": 8,
        "STATE_SHARDS": "all",
        "MICROBATCH_SIZE": 1,
    }
    job = quick(tmp_path / "run", None, **macros)[1:]
    terms = ["--pod=4xA100-40GB", "--price=3", "--utilisation=0.5", "--epoch_size=400", "--json"]
    result = support.udop("plan", *job, *terms)
    assert result.returncode == 0, result.stderr
    planned = json.loads(result.stdout)
    (stage,) = planned["stages"]
    assert (stage["steps"], stage["microbatches"], planned["dtype"]) == (100, 2, "bfloat16")
    assert planned["state_bytes"] == pytest.approx(planned["parameters"] * 12 / 4, rel=0.02)
    assert planned["state_bytes"] < stage["bytes_per_device"] < 1e8
    assert planned["fits"] and planned["is_estimate"] and not (tmp_path / "run").exists()
    seconds = 100 * stage["flops_per_step"] / (4 * 312e12 * 0.5)
    assert planned["cost"] == pytest.approx(seconds / 3600 * 4 * 3)

    assert run(quick(tmp_path / "run", 4, BATCH_SIZE=8, PEAK_TFLOPS=2)) == 0
    logged = support.rows(tmp_path / "run/train/metrics.jsonl")
    flops = [row["mfu"] * 2e12 * row["seconds_per_step"] for row in logged]
    assert np.mean(flops) == pytest.approx(stage["flops_per_step"], rel=0.15)
    assert logged[0]["pages_per_second"] == pytest.approx(8 / logged[0]["seconds_per_step"])


@pytest.fixture
def paper(t5):
    """T5-small has the vocabulary of T5-large."""
    return [
        "MIXTURE_OR_TASK_NAME=synthetic_pretrain",
        "INITIAL_CHECKPOINT_PATH=None",
        f"VOCABULARY={t5}",
    ]


@pytest.mark.slow
def test_the_papers_job_fits_32_devices_of_40_gb(paper):
    bindings = [f"--gin.{binding}" for binding in paper]
    result = support.udop("plan", f"--gin_file={PAPER}", *bindings, "--pod=32xA100-40GB")
    assert "794,307,360 parameters" in result.stdout, result.stderr
    assert "It fits in the 36.0 GiB" in result.stdout and "an estimate" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pod", "attention"),
    [("v4-64", "blockwise"), ("32xA100-40GB", "blockwise"), ("32xH100", "cudnn")],
)
def test_the_papers_job_lowers_for_tpus_and_gpus(paper, pod, attention):
    command = [sys.executable, "-m", "tests.runner.lowering", pod, PAPER, *paper]
    result = subprocess.run(
        [*command, f"ATTENTION={attention}"], cwd=support.ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    text, pixels = map(json.loads, result.stdout.splitlines())
    for program in (text, pixels):
        assert program["pixels"] == [512, 1024, 1024, 3] and program["num_partitions = 32"]
        assert bool(program["__cudnn$fmha"]) == (attention == "cudnn")
