import errno
import fcntl
import random
import resource
import signal
import time

import jax
import numpy as np
import pytest

from tests.support import Process, losses, rows
from udop_jax import UdopError
from udop_jax.checkpoints import folder
from udop_jax.cli.main import run
from udop_jax.runner import lock
from udop_jax.runner.checkpointing import Checkpointer
from udop_jax.runner.evaluation import Evaluation
from udop_jax.runner.partitioning import DataShard


def latest(model_dir):
    return max(folder.checkpoints(model_dir), default=0)


def is_saving(model_dir):
    return any(
        int(path.name.partition(".")[0].rpartition("_")[2]) > latest(model_dir)
        for path in model_dir.glob("checkpoint_*-tmp*")
    )


@pytest.mark.parametrize(
    ("kills", "during_saves", "stages"),
    [
        (1, 1, [(32, 18)]),
        pytest.param(20, 5, [(32, 40), (64, 40), (96, 40)], marks=pytest.mark.slow),
    ],
)
def test_a_run_that_is_killed_again_and_again_ends_with_the_unbroken_runs_weights(
    quick, forms, tmp_path, kills, during_saves, stages
):
    assert run(["prepare", str(forms), "--name", "killed"]) == 0
    mixture = {"killed_layout_modeling": 2, "killed_image_reconstruction": len(stages) - 1}
    macros = {
        "MIXTURE_OR_TASK_NAME": mixture,
        "STAGES": [{"image_size": size, "steps": steps} for size, steps in stages],
        "LENGTH_BUCKETS": min(len(stages), 2),
        "JITTER": 0.05,
        "CHECKPOINT_PERIOD": 3,
        "KEEP_CHECKPOINTS": 1,
    }
    broken, total, rng = tmp_path / "broken", sum(steps for _, steps in stages), random.Random(0)
    in_a_save, hits = set(range(0, kills, kills // during_saves)), []
    for kill in range(kills):
        # Rows from before the last kill are dropped at the start, and this step is beyond them.
        step = max(len(losses(broken)) + 1, (total - 12) * (kill + 1) // kills - rng.randrange(3))
        with Process(quick(broken, None, **macros)) as process:
            process.until(lambda step=step: len(losses(broken)) >= step)
            while kill in in_a_save:  # Frozen, it cannot finish the save before the kill.
                process.until(lambda: is_saving(broken))
                time.sleep(rng.uniform(0, 0.1))
                process.send_signal(signal.SIGSTOP)
                if is_saving(broken):
                    break
                process.send_signal(signal.SIGCONT)
            process.kill()
            assert process.status() == -signal.SIGKILL
        hits.append((len(losses(broken)), latest(broken), is_saving(broken)))
    print("Steps taken, step saved, and whether a save was under way:", hits)
    assert sum(saving for *_, saving in hits) >= during_saves

    for model_dir in (broken, tmp_path / "unbroken"):
        with Process(quick(model_dir, None, **macros)) as process:
            assert process.status() == 0, process.output
    assert losses(broken) == losses(tmp_path / "unbroken")
    weights = (
        folder.load_model(tmp_path / n / f"checkpoint_{total}").weights
        for n in ("broken", "unbroken")
    )
    assert jax.tree.all(jax.tree.map(np.array_equal, *weights))
    assert not list(broken.glob("*tmp*"))


def test_a_save_that_finds_no_room_says_so_and_keeps_the_last_checkpoint(quick, tmp_path):
    assert run(quick(tmp_path, 2, KEEP_CHECKPOINTS=1)) == 0
    with Process(
        quick(tmp_path, 4, KEEP_CHECKPOINTS=1), {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    ) as full:
        resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (60_000, 60_000))
        assert full.status() == 1
    assert "checkpoint_4: not saved, but earlier steps are whole" in full.output.splitlines()[-1]
    assert "Traceback" not in full.output
    assert [path.name for path in tmp_path.glob("checkpoint_*")] == ["checkpoint_2"]
    lost = losses(tmp_path)
    assert run(quick(tmp_path, 4, KEEP_CHECKPOINTS=1)) == 0
    np.testing.assert_allclose(losses(tmp_path), lost, rtol=1e-2)


@pytest.mark.parametrize("best_metric", [None, "loss"])
def test_sigterm_cuts_an_evaluation_short_and_the_next_run_makes_up_for_it(
    quick, tmp_path, monkeypatch, best_metric
):
    def loss(self, most, whole=Evaluation.losses):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        return whole(self, most)

    monkeypatch.setattr(Evaluation, "losses", loss)
    assert (
        run(
            quick(
                tmp_path,
                2 if best_metric else 9,
                EVAL_PERIOD=2,
                EVAL_STEPS=1,
                BEST_METRIC=best_metric,
            )
        )
        == 130
    )
    assert list(folder.checkpoints(tmp_path)) == [2]
    assert not (tmp_path / "training_eval").exists()

    monkeypatch.undo()
    assert run(quick(tmp_path, 2, EVAL_PERIOD=2, EVAL_STEPS=1, BEST_METRIC=best_metric)) == 0
    (row,) = rows(tmp_path / "training_eval/synthetic_tagging/metrics.jsonl")
    progress = folder.read_progress(tmp_path / "checkpoint_2")
    assert (row["step"], progress["owes_evaluation"]) == (2, False)
    assert progress["score"] == (best_metric and -row["loss"])


def test_resuming_as_another_model_is_refused(quick, model_folder, tmp_path, capsys):
    assert run(quick(tmp_path, 1, VOCABULARY=None)) == 0
    for macros, message in [
        ({"VOCABULARY": None, "UdopConfig.heads": 2}, "holds another model than MODEL"),
        ({"VOCABULARY": model_folder}, "has another vocabulary"),
        ({"VOCABULARY": None, "VOCABULARY_PIECES": 350}, "began with VOCABULARY_PIECES = 400"),
        ({"INITIAL_CHECKPOINT_PATH": model_folder}, "began with INITIAL_CHECKPOINT_PATH = None"),
    ]:
        assert run(quick(tmp_path, 2, **macros)) == 1
        assert message in capsys.readouterr().err
    assert len(rows(tmp_path / "train/metrics.jsonl")) == 1


@pytest.fixture
def without_locks(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)


def test_where_there_are_no_locks_a_lease_refuses_a_second_run(
    without_locks, tmp_path, monkeypatch
):
    monkeypatch.setattr(lock, "MISSED_BEATS", 100)  # However busy the machine is.
    with lock.exclusive(tmp_path) as check:
        with pytest.raises(UdopError, match="another run is using it"), lock.exclusive(tmp_path):
            pass
        check()
    assert not list(tmp_path.iterdir())


def test_a_dead_runs_lease_lapses_and_a_run_that_lost_its_own_saves_nothing(
    without_locks, tmp_path
):
    (tmp_path / lock.LEASE).write_text("a dead run's")
    with lock.exclusive(tmp_path) as check:
        check()
        (tmp_path / lock.LEASE).write_text("another run's")
        with pytest.raises(UdopError, match="took it over"):
            check()
    assert (tmp_path / lock.LEASE).read_text() == "another run's"


def test_a_lock_that_outlived_its_host_does_not_block_the_restart(tmp_path, monkeypatch):
    """As NFS keeps it, when a machine vanishes."""
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.1)
    with (tmp_path / lock.LOCK).open("w") as stale:
        fcntl.flock(stale, fcntl.LOCK_EX)
        (tmp_path / lock.LEASE).write_text("a-lost-host 1 2")
        with lock.exclusive(tmp_path) as check:
            check()
            assert "a-lost-host" not in (tmp_path / lock.LEASE).read_text()


def test_only_a_checkpoints_own_state_makes_it_a_leftover(tmp_path, monkeypatch):
    kept = {"checkpoint_1", "checkpoint_1_mine", "notes.orbax-checkpoint-tmp"}
    for name in (*kept, "checkpoint_2.orbax-checkpoint-tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(type(tmp_path), "is_dir", lambda _: False)  # As when a request fails.
    with Checkpointer(tmp_path, 1, set(), DataShard()):
        assert {path.name for path in tmp_path.iterdir()} == kept
