import json
import os
import signal

import numpy as np
import pytest

import udop_jax
from tests.support import Process, losses, rows
from udop_jax.checkpoints import folder
from udop_jax.cli.main import run
from udop_jax.runner.evaluation import Evaluation


@pytest.mark.slow
@pytest.mark.parametrize("readers", [1, 2])
def test_a_run_stopped_by_a_signal_resumes_with_the_unbroken_runs_losses(
    quick, forms, tmp_path, readers
):
    assert run(["prepare", str(forms), "--name", f"resumed{readers}"]) == 0
    task = {"MIXTURE_OR_TASK_NAME": f"resumed{readers}_pretrain", "DATA_READERS": readers}
    task |= {"LENGTH_BUCKETS": 2, "IMAGE_SIZE": 0}
    log = tmp_path / "broken/train/metrics.jsonl"
    as_here = {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
    with Process(quick(tmp_path / "broken", 10**6, **task), as_here) as process:
        process.until(lambda: len(rows(log)) >= 5)
        os.killpg(process.pid, signal.SIGTERM)  # As a scheduler does.
        assert process.status() == 130
    (stopped,) = folder.checkpoints(tmp_path / "broken")
    with log.open("a") as file:  # As a kill after that checkpoint would leave it.
        file.write(json.dumps({"step": stopped + 1, "loss": 0}) + '\n{"step"')

    for name in ("broken", "unbroken"):
        assert run(quick(tmp_path / name, stopped + 10, **task)) == 0
    assert losses(tmp_path / "broken") == losses(tmp_path / "unbroken")
    assert len(losses(tmp_path / "broken")) == stopped + 10


def test_a_run_learns_and_leaves_t5xs_layout_with_the_best_checkpoint(quick, tmp_path, monkeypatch):
    scores = iter([0.0, 0.2, 0.9, 0.5, 0.4])
    monkeypatch.setattr(Evaluation, "metrics", lambda *_: {"f1": next(scores)})
    macros = {"EVAL_PERIOD": 10, "EVAL_STEPS": 1, "BEST_METRIC": "f1", "KEEP_CHECKPOINTS": 1}
    assert run(quick(tmp_path, 40, WARMUP_STEPS=1, **macros)) == 0

    assert sorted(folder.checkpoints(tmp_path)) == [20, 40]
    assert folder.model_folder(tmp_path).name == "checkpoint_20"
    assert udop_jax.load(tmp_path).manifest.image_size == 32
    trained = rows(tmp_path / "train/metrics.jsonl")
    assert trained[-1]["loss"] < trained[0]["loss"] - 1
    assert trained[0]["image_size"] == 32 and trained[0]["seconds_per_step"] > 0
    evaluated = rows(tmp_path / "inference_eval/synthetic_tagging-metrics.jsonl")
    assert [row["step"] for row in evaluated] == [10, 20, 30, 40]
    assert "TRAIN_STEPS = 40" in (tmp_path / "config.gin").read_text()
    assert "token_embedding" in (tmp_path / "model-info.txt").read_text()
    for events in ("train", "training_eval/synthetic_tagging"):
        assert list((tmp_path / events).glob("events.out.tfevents*"))

    assert run(quick(tmp_path, 41, WARMUP_STEPS=1, VOCABULARY=tmp_path)) == 0
    assert folder.model_folder(tmp_path).name == "checkpoint_41"  # It no longer picks by F1.


@pytest.mark.parametrize("best_metric", [None, "loss"])
def test_a_failing_evaluation_loses_no_training(quick, tmp_path, monkeypatch, best_metric):
    monkeypatch.setattr(Evaluation, "losses", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(quick(tmp_path, 2, EVAL_PERIOD=2, BEST_METRIC=best_metric))
    assert list(folder.checkpoints(tmp_path)) == [2]


def test_resuming_notices_a_dataset_that_was_prepared_again(quick, forms, tmp_path, caplog, capsys):
    def prepare_and_train(steps):
        assert run(["prepare", str(forms), "--name", "changing"]) == 0
        return run(quick(tmp_path / "run", steps, MIXTURE_OR_TASK_NAME="changing_tagging"))

    assert prepare_and_train(1) == 0
    annotations = forms / "training_data/annotations"
    (annotations / "1.json").unlink()
    assert prepare_and_train(2) == 0
    assert "the data is reseeded" in caplog.text
    (annotations / "0.json").write_text((annotations / "0.json").read_text().replace("vendor", "a"))
    assert prepare_and_train(3) == 1
    assert "labels of changing_tagging have changed" in capsys.readouterr().err


def test_a_non_finite_loss_stops_the_run_and_leaves_the_last_good_checkpoint(
    quick, tmp_path, capsys
):
    assert run(quick(tmp_path, 2)) == 0
    assert run(quick(tmp_path, 20, LEARNING_RATE=1e38, CHECKPOINT_PERIOD=1)) == 1
    assert "at step 3" in capsys.readouterr().err
    assert list(folder.checkpoints(tmp_path)) == [2]
    weights = folder.load_model(tmp_path / "checkpoint_2").weights
    assert np.isfinite(weights["token_embedding"]).all()


def test_fine_tuning_starts_from_the_checkpoints_weights(model_folder, model, tmp_path, caplog):
    caplog.set_level("INFO", "udop_jax")
    macros = {
        "MODEL_DIR": tmp_path,
        "INITIAL_CHECKPOINT_PATH": model_folder,
        "MIXTURE_OR_TASK_NAME": "synthetic_tagging",
        "TRAIN_STEPS": 1,
        "BATCH_SIZE": 1,
        "IMAGE_SIZE": 0,
        "EVAL_PERIOD": 0,
    }
    bindings = [f"--gin.{name}={value}" for name, value in macros.items()]
    assert run(["train", "--gin_file=runs/finetune.gin", *bindings]) == 0
    assert "none are new" in caplog.text
    tuned = folder.load_model(tmp_path / "checkpoint_1")
    np.testing.assert_allclose(
        tuned.weights["token_embedding"], model.weights["token_embedding"], atol=1e-5
    )
    assert (tuned.manifest.image_size, list(tuned.manifest.tasks)) == (None, ["synthetic_tagging"])


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"MIXTURE_OR_TASK_NAME": "synthetic_taging"}, "did you mean 'synthetic_tagging'"),
        ({"MIXTURE_OR_TASK_MODULE": "nowhere"}, "No module named 'nowhere'"),
        ({"TRAIN_SPLIT": "trian"}, "did you mean 'train'"),
        ({"IMAGE_SIZE": 100}, "multiple of 16"),
        ({"INITIAL_CHECKPOINT_PATH": "/no/such/model"}, "no such folder"),
        ({"STAGES": [{"steps": 4}, {"steps": 4}]}, "STAGES end at 8"),
        ({"STAGES": [{"steps": 4}, {"steps": 5, "image_size": 100}]}, "multiple of 16"),
        ({"MIXTURE_OR_TASK_NAME": "synthetic_image_reconstruction", "IMAGE_SIZE": 0}, "above 0"),
        ({"BEST_METRIC": "f1"}, "needs evaluation"),
        ({"BEST_METRIC": "F2", "EVAL_PERIOD": 5}, "did you mean 'f1'"),
        ({"TASK_FEATURE_LENGTHS": {"inputs": 4}}, "leaves no room"),
    ],
)
def test_a_bad_setting_fails_before_anything_is_written(quick, tmp_path, capsys, macros, message):
    assert run(quick(tmp_path / "run", 9, **macros)) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
