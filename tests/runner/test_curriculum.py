import collections
import json
import types

import numpy as np
import pytest

import udop_jax
from tests.support import grid_page, losses, rows
from udop_jax.checkpoints import folder
from udop_jax.cli.main import run
from udop_jax.documents import files, synthetic
from udop_jax.runner.configuration import parse_job
from udop_jax.runner.curriculum import plan
from udop_jax.runner.data import DataSettings
from udop_jax.runner.jobs import TrainJob
from udop_jax.tasks.prepare import prepare

STAGES = [{"image_size": 32, "steps": 3}, {"image_size": 64, "steps": 4, "batch_size": 1}]
MIXTURE = {"synthetic_layout_modeling": 1, "synthetic_image_reconstruction": 1}


def test_epochs_become_steps_at_each_stages_batch_size():
    stages = [{"epochs": 1}, {"epochs": 0.5, "image_size": 512, "batch_size": 2}, {"steps": 3}]
    bindings = ["MODEL_DIR='x'", "TRAIN_STEPS=None", "IMAGE_SIZE=0", f"STAGES={stages}"]
    job = parse_job(TrainJob, ["experiments/tiny.gin"], [*bindings, "BATCH_SIZE=8"])
    assert [(s.steps, s.image_size, s.batch_size) for s in plan(job, None, 1, lambda: 100)] == [
        (range(1, 14), None, 8),
        (range(14, 39), 512, 2),
        (range(39, 42), None, 8),
    ]


def test_a_stage_without_a_size_does_not_depend_on_where_the_run_resumed():
    bindings = ["MODEL_DIR='x'", "TRAIN_STEPS=None", "IMAGE_SIZE=None"]
    stages = [{"steps": 1, "image_size": 512}, {"steps": 1}]
    job = parse_job(TrainJob, ["experiments/tiny.gin"], [*bindings, f"STAGES={stages}"])
    for saved_size in (None, 224, 512):
        assert [stage.image_size for stage in plan(job, saved_size, 1, float)] == [512, 512]


def test_reconstruction_uses_only_the_splits_that_have_images(quick, tmp_path, capsys):
    prepare("half_seen", {"train": [synthetic.slip(0)], "validation": [grid_page(3)]})
    prepare("unseen", {"train": [grid_page(3)]})
    task = "MIXTURE_OR_TASK_NAME"
    assert run(quick(tmp_path / "a", 1, **{task: "half_seen_image_reconstruction"})) == 0
    macros = {task: "unseen_image_reconstruction", "STAGES": [{"epochs": 1}]}
    assert run(quick(tmp_path / "b", None, **macros)) == 1
    assert "no examples in its split 'train'" in capsys.readouterr().err


@pytest.mark.parametrize("seed", [0, 17, 999])
def test_the_tasks_rates_hold_within_any_hundred_steps(seed):
    settings = types.SimpleNamespace(
        rates={"a": 0.7, "b": 0.25, "c": 0.05}, own_seed=lambda _: seed
    )
    for start in (1, 12_345, 10**7):
        names = (DataSettings.task_at(settings, step) for step in range(start, start + 100))
        assert collections.Counter(names) == pytest.approx({"a": 70, "b": 25, "c": 5}, abs=2)


@pytest.mark.slow
def test_a_mixed_curriculum_restarts_in_the_right_stage_with_the_same_losses(quick, tmp_path):
    macros = {"STAGES": STAGES, "MIXTURE_OR_TASK_NAME": MIXTURE, "WARMUP_STEPS": 1}
    macros["AdamW.decay_steps"] = "all"
    assert run(quick(tmp_path / "unbroken", None, **macros)) == 0
    for last_step in (3, 5, None):
        assert run(quick(tmp_path / "broken", last_step, **macros)) == 0
    assert losses(tmp_path / "broken") == losses(tmp_path / "unbroken")

    logged = rows(tmp_path / "broken/train/metrics.jsonl")
    sizes = [(row["stage"], row["image_size"], row["batch_size"]) for row in logged]
    assert sizes == [(1, 32, 2)] * 3 + [(2, 64, 1)] * 4
    assert logged[-1]["learning_rate"] == pytest.approx(logged[0]["learning_rate"] / 6)
    assert {row["task"] for row in logged} == set(MIXTURE)
    assert all(row[f"loss/{row['task']}"] == row["loss"] for row in logged)
    saved = folder.checkpoints(tmp_path / "unbroken")
    assert {step: folder.read_manifest(own).image_size for step, own in saved.items()} == {
        3: 32,
        7: 64,
    }
    (events,) = (tmp_path / "unbroken/train").glob("events.out.tfevents*")
    assert events.read_bytes().count(b"\x89PNG") == 2 * len(saved)


@pytest.mark.slow
def test_dual_runs_every_command_but_export(quick, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixture = {"synthetic_tagging": 1, "synthetic_image_reconstruction": 1}
    dual = ["--gin_file=models/dual.gin", "--gin.VisionEncoderConfig.layers=1"]
    assert run(quick("run", 3, MIXTURE_OR_TASK_NAME=mixture) + dual) == 0
    assert udop_jax.load("run").manifest.architecture.dual

    job = [f"--gin.MIXTURE_OR_TASK_NAME={mixture}", "--gin.CHECKPOINT_PATH=run"]
    job.append("--gin.EVAL_SPLIT=test[:2]")
    assert run(["eval", *job, "--gin.EVAL_OUTPUT_DIR=out"]) == 0
    scores = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(scores) == 2 and np.isfinite([row["loss"] for row in scores]).all()
    assert run(["infer", *job, "--gin.INFER_OUTPUT_DIR=out"]) == 0
    for row in rows("out/synthetic_image_reconstruction-predict.jsonl"):
        assert (tmp_path / "out" / row["prediction"]).exists()
    files.write_page(synthetic.page(0).pages[0], tmp_path / "page.png")
    assert run(["predict", "run", "page.png", "--tags"]) == 0
    assert run(["edit", "run", "page.png", "--out=new.png", "--remove", "0,0,9,9"]) == 0

    assert run(["convert", "run", "hf"]) == 1
    assert "transformers has no UDOP-Dual class" in capsys.readouterr().err
    assert not (tmp_path / "hf").exists()
