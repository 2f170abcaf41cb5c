"""Two real processes, on the loopback interface."""

import dataclasses
import json
import signal
import socket

import pytest
import seqio

import udop_jax
from tests.support import Process, losses, rows
from udop_jax.checkpoints import folder
from udop_jax.cli.main import run
from udop_jax.documents import synthetic
from udop_jax.tasks.prepare import prepare
from udop_jax.tasks.sources import source_named


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def two_hosts(stack, arguments, devices=1):
    flags = ["--multiprocess_gpu", f"--coordinator_address={free_address()}", "--process_count=2"]
    return [
        stack.enter_context(
            Process(
                [*arguments, *flags, f"--process_index={index}"],
                {"JAX_NUM_CPU_DEVICES": str(devices)},
            )
        )
        for index in range(2)
    ]


@pytest.fixture(scope="module")
def uneven():
    """Half of the training pages have no image. Five pages are held out."""
    pages = [synthetic.page(seed) for seed in range(13)]
    words_only = [
        udop_jax.Document([dataclasses.replace(d.pages[0], image=None)], d.name, d.entities)
        for d in pages[:4]
    ]
    prepare("uneven", {"train": words_only + pages[4:8], "validation": pages[8:]})
    return "uneven"


@pytest.mark.slow
def test_two_hosts_stop_together_survive_a_kill_and_count_each_page_once(
    quick, uneven, tmp_path, stack, caplog, capsys
):
    macros = {
        "MIXTURE_OR_TASK_NAME": "uneven_tagging",
        "LENGTH_BUCKETS": 2,
        "BATCH_SIZE": 4,
        "DTYPE": "float32",
        "STATE_SHARDS": 2,
        "CHECKPOINT_PERIOD": 10**6,
    }
    model_dir = tmp_path / "run"
    first, second = two_hosts(stack, quick(model_dir, 10**6, **macros))
    first.until(lambda: len(losses(model_dir)) >= 3)
    assert run(quick(model_dir, 10**6)) == 1
    assert "another run is using it" in capsys.readouterr().err
    second.send_signal(signal.SIGTERM)
    assert (first.status(), second.status()) == (130, 130)
    (stopped,) = folder.checkpoints(model_dir)

    first, second = two_hosts(stack, quick(model_dir, 10**6, **macros))
    first.until(lambda: len(losses(model_dir)) >= stopped + 5)
    first.kill(), second.kill()
    before_the_kill, last = losses(model_dir)[: stopped + 5], stopped + 5
    first.status(), second.status()

    for host in two_hosts(stack, quick(model_dir, last, EVAL_PERIOD=last, **macros)):
        assert host.status() == 0, host.output
        assert "reseeded" not in host.output
    assert losses(model_dir) == before_the_kill

    job = ["--gin.MIXTURE_OR_TASK_NAME=uneven_tagging", f"--gin.CHECKPOINT_PATH={model_dir}"]
    assert run(["eval", *job, "--gin.DTYPE=float32", f"--gin.EVAL_OUTPUT_DIR={tmp_path}"]) == 0
    alone = json.loads(capsys.readouterr().out)
    (loss,) = rows(model_dir / "training_eval/uneven_tagging/metrics.jsonl")
    (scores,) = rows(model_dir / "inference_eval/uneven_tagging-metrics.jsonl")
    assert loss | scores == pytest.approx({key: alone[key] for key in loss | scores}, abs=1e-4)

    on_one_device = macros | {"STATE_SHARDS": 1}
    assert run(quick(model_dir, last + 1, **on_one_device)) == 0
    assert (
        "The number of hosts or of DATA_READERS has changed, so the data is reseeded" in caplog.text
    )


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "shards"), [(1, 1), (2, 2)])
def test_two_hosts_fine_tune_dual_on_a_mixture_and_predict_what_one_does(
    quick, uneven, tmp_path, stack, devices, shards
):
    mixture = {"uneven_tagging": 1, "synthetic_image_reconstruction": 1}
    macros = {"MIXTURE_OR_TASK_NAME": mixture, "DTYPE": "float32", "LENGTH_BUCKETS": 2}
    dual = ["--gin_file=models/dual.gin", "--gin.VisionEncoderConfig.layers=1"]
    assert run(quick(tmp_path / "start", 1, **macros) + dual) == 0
    macros |= {
        "INITIAL_CHECKPOINT_PATH": tmp_path / "start",
        "NUM_PARTITIONS": 2,
        "STATE_SHARDS": shards,
    }
    for host in two_hosts(stack, quick(tmp_path / "run", 4, **macros) + dual, devices):
        assert host.status() == 0, host.output

    job = ["infer", "--gin.MIXTURE_OR_TASK_NAME=uneven_tagging", "--gin.DTYPE=float32"]
    job.append(f"--gin.CHECKPOINT_PATH={tmp_path / 'run'}")
    assert run([*job, f"--gin.INFER_OUTPUT_DIR={tmp_path / 'one'}"]) == 0
    job += [f"--gin.INFER_OUTPUT_DIR={tmp_path / 'two'}", "--gin.NUM_PARTITIONS=2"]
    for host in two_hosts(stack, job, devices):
        assert host.status() == 0, host.output
    one, two = (rows(tmp_path / name / "uneven_tagging-predict.jsonl") for name in ("one", "two"))
    assert len(two) == 5
    assert [row["prediction"] for row in two] == [row["prediction"] for row in one]


@pytest.mark.parametrize(
    ("dataset", "split"), [("uneven", "train[1:]"), ("synthetic", "train[:7]")]
)
def test_the_hosts_shards_hold_each_document_once(uneven, dataset, split):
    source = source_named(dataset)
    shards = [
        source.get_dataset(split, seed=host, shard_info=seqio.ShardInfo(host, 3))
        for host in range(3)
    ]
    names = [[record["name"].decode() for record in own.as_numpy_iterator()] for own in shards]
    assert sorted(map(len, names)) == [2, 2, 3]
    assert sorted(n for own in names for n in own) == sorted(
        d.name for d in source.documents(split)
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--process_count=2"], "go together"),
        (["--multiprocess_gpu"], "not started by Slurm's srun"),
        (
            ["--coordinator_address=localhost", "--process_count=2", "--process_index=0"],
            "HOST:PORT",
        ),
        (["--coordinator_address=localhost:9", "--process_count=2", "--process_index=2"], "from 0"),
    ],
)
def test_flags_that_cannot_join_hosts_are_refused(flags, message, capsys, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    assert run(["train", *flags]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "messages"),
    [
        ("--gin.STATE_SHARD=2", ["process 1 could not start", "did you mean 'STATE_SHARDS'"]),
        ("--gin.BATCH_SIZE=4", ["0 and 1 differ in their gin setting of batch_size"] * 2),
    ],
)
def test_a_mistake_on_one_host_ends_both_with_one_line(quick, tmp_path, stack, mistake, messages):
    flags = [*quick(tmp_path, 2), f"--coordinator_address={free_address()}", "--process_count=2"]
    hosts = [
        stack.enter_context(Process([*flags, f"--process_index={n}", *[mistake] * n]))
        for n in (0, 1)
    ]
    for host, message in zip(hosts, messages, strict=True):
        assert host.status() == 1 and message in host.output.splitlines()[-1], host.output


@pytest.mark.slow
def test_slurms_environment_joins_two_hosts(quick, tmp_path, stack):
    address = free_address()
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    slurm |= {
        "JAX_COORDINATOR_PORT": address.split(":")[1],
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    arguments = [*quick(tmp_path, 2), "--multiprocess_gpu"]
    hosts = [
        stack.enter_context(Process(arguments, slurm | {"SLURM_PROCID": n, "SLURM_LOCALID": n}))
        for n in "01"
    ]
    assert [host.status() for host in hosts] == [0, 0]
    assert "2 devices of 2 host" in hosts[0].output
