import json

import pytest

from tests import bucket
from tests.support import Process

DATA, RUN = f"--tfds_data_dir=gs://{bucket.NAME}/data", f"gs://{bucket.NAME}/run"


@pytest.mark.slow
def test_a_run_and_its_data_may_be_in_a_bucket(quick, forms, tmp_path):
    with bucket.serving(tmp_path) as (objects, environment):

        def udop(*arguments, status=0):
            with Process(arguments, environment) as process:
                assert process.status() == status, process.output
            return process.output

        def train(steps):
            task = {"MIXTURE_OR_TASK_NAME": "far_tagging", "EVAL_SPLIT": "test", "EVAL_PERIOD": 99}
            return [*quick(RUN, steps, CHECKPOINT_PERIOD=2, KEEP_CHECKPOINTS=1, **task), DATA]

        def rows(name):
            return list(map(json.loads, objects[name][1].splitlines()))

        udop("prepare", forms, "--name=far", DATA)
        udop("prepare", forms, "--name=far", DATA)
        with Process(train(10**6), environment) as killed:
            killed.until(lambda: "run/checkpoint_2/commit_success.txt" in objects)
            assert "another run is using it" in udop(*train(9), status=1)
            killed.until(
                lambda: len({n.split("/")[1] for n in list(objects) if "/checkpoint_" in n}) > 1
            )
        last = rows("run/train/metrics.jsonl")[-1]["step"] + 3
        assert "Resuming from gs://" in udop(*train(last))
        assert [row["step"] for row in rows("run/train/metrics.jsonl")] == list(range(1, last + 1))
        assert {name.split("/")[1] for name in objects if name.startswith("run/")} >= {"config.gin"}
        assert {n.split("/")[1] for n in objects if "/checkpoint_" in n} == {f"checkpoint_{last}"}
        assert "run/.lease" not in objects

        job = ["--gin.MIXTURE_OR_TASK_NAME=far_tagging", f"--gin.CHECKPOINT_PATH={RUN}", DATA]
        udop("eval", *job, f"--gin.EVAL_OUTPUT_DIR={RUN}-scores")
        scored, during = (
            rows(f"{name}/inference_eval/far_tagging-metrics.jsonl")[-1]
            for name in ("run-scores", "run")
        )
        assert scored["f1"] == during["f1"]
        udop("convert", RUN, tmp_path / "pytorch")
        assert (tmp_path / "pytorch/model.safetensors").exists()
