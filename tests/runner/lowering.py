"""Lowers the last stage of a job for a pod that is not there, and prints what each program holds.

python -m tests.runner.lowering POD GIN_FILE BINDING...
"""

import json
import sys

from udop_jax import tasks  # noqa: F401
from udop_jax.runner import curriculum, planning, registry, start
from udop_jax.runner.chips import Pod
from udop_jax.runner.configuration import parse_job
from udop_jax.runner.jobs import TrainJob


def main(name, file, *bindings):
    pod, job = Pod.named(name), parse_job(TrainJob, [file], ["MODEL_DIR='x'", *bindings])
    planning.simulate(pod)
    if job.attention == "cudnn":  # Lowering asks for its version, and needs no more of it.
        from jax._src.cudnn import fused_attention_stablehlo

        fused_attention_stablehlo.check_cudnn_version = lambda: 91_000
    mode = job.mode(job.partitioner.placement(), pod.chip)
    manifest, vocabulary = start.planned_manifest(job)
    registry.use_vocabulary(job.task, vocabulary)
    stage = curriculum.plan(job, None, pod.devices, lambda: 1)[-1]
    state = planning.state_shapes(job, manifest, mode)
    step = curriculum.step_of(job, stage, manifest, job.optimizer, mode).compiled(state)
    for batch in planning.largest_batches(job, stage, manifest, mode)[0]:
        platform = {"gpu": "cuda", "tpu": "tpu"}[mode.platform]
        text = step.trace(state, batch).lower(lowering_platforms=(platform,)).as_text()
        counts = {word: text.count(word) for word in ("__cudnn$fmha", "num_partitions = 32")}
        print(json.dumps({"pixels": batch.inputs.pixels.shape, **counts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
