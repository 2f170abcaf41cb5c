"""Times the input pipeline alone, to its collated batches: `python tools/pipeline_speed.py TASK`.

Run it under `taskset -c 0` for one core's rate. py-spy measures the time for which the training
process holds its GIL.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

from udop_jax.process import set_up_process

SAMPLES_A_SECOND = 200
BATCH_SIZE = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="a Task or Mixture, such as funsd_pretrain")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--readers", type=int, default=1, choices=(1, 2, 4, 8, 16))
    parser.add_argument("--seconds", type=int, default=15)
    arguments = parser.parse_args()
    set_up_process()

    from udop_jax import tasks
    from udop_jax.documents.patches import patch_count
    from udop_jax.models.udop.batch import Collator
    from udop_jax.objectives import Lengths
    from udop_jax.runner import registry
    from udop_jax.runner.batches import Batches
    from udop_jax.runner.data import DataSettings

    tasks.add_prepared_tasks()
    tasks.use_vocabulary("google-t5/t5-small")
    settings = DataSettings(
        rates=registry.rates(arguments.task),
        fingerprint="",
        split="train",
        use_cached=False,
        lengths=Lengths(patches=patch_count(arguments.image_size)),
        collator=Collator(arguments.image_size),
        batch_size=BATCH_SIZE,
        length_buckets=12,
        jitter=0.0,
        seed=0,
        stage=1,
        shards=arguments.readers,
    )
    steps = itertools.count()

    def windows_a_second(batches: Batches, seconds: float) -> float:
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            batches.collate(batches.choose(next(steps)))
            batches.consume()
            count += BATCH_SIZE
        return count / (time.perf_counter() - started)

    with (
        Batches(settings, range(arguments.readers), {}) as batches,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name in settings.rates:  # The first batch fills its shuffle buffer.
            batches.read_for(next(step for step in steps if settings.task_at(step) == name))
        print(f"{windows_a_second(batches, arguments.seconds):.0f} windows a second")
        samples = Path(folder, "samples")
        options = f"--gil --nonblocking -f raw -r {SAMPLES_A_SECOND} -d {arguments.seconds}"
        command = ["py-spy", "record", *options.split(), "-p", str(os.getpid()), "-o", samples]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL):
            rate = windows_a_second(batches, arguments.seconds + 1)
        held = sum(int(line.split()[-1]) for line in samples.read_text().splitlines())
    seconds = held / SAMPLES_A_SECOND / arguments.seconds / rate
    print(f"{1000 * seconds:.2f} ms of each holds the GIL, which allows {1 / seconds:.0f} a second")


if __name__ == "__main__":
    main()
