"""`udop plan`: what a job would take, from compiling its real steps without making any weights."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from udop_jax.checkpoints.model import Manifest
from udop_jax.errors import UdopError
from udop_jax.layers.mode import Mode
from udop_jax.models.architectures import Architecture
from udop_jax.models.protocol import Batch
from udop_jax.models.weights import bind, weight_shapes
from udop_jax.reports.plan import Plan, StagePlan
from udop_jax.runner import curriculum, data, partitioning, registry, start
from udop_jax.runner.chips import Pod, chip_of
from udop_jax.runner.curriculum import PlannedStage
from udop_jax.runner.jobs import TrainJob
from udop_jax.runner.step import TrainState, TrainStep

_SAMPLE = 32

# As for an accelerator, order the work to save memory. The machine code is never run.
_FOR_AN_ESTIMATE = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_backend_optimization_level": 0,
}

_log = logging.getLogger(__name__)


def simulate(pod: Pod) -> None:
    """Makes JAX's devices as many CPUs as the pod has chips. Call it before JAX is used."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", pod.devices)


def plan(job: TrainJob, pod: Pod | None, epoch_size: float | None = None) -> Plan:
    """For a pod that is simulated, or else for this host's accelerators."""
    is_estimate, pod = pod is not None, pod or _at_hand()
    if is_estimate and job.attention == "cudnn":
        _log.warning("cuDNN compiles only on a GPU; estimating for blockwise attention.")
        job = dataclasses.replace(job, attention="blockwise")
    registry.tasks_with_split(job.task, job.split, job.sees_images)
    placement = job.partitioner.placement()
    mode = job.mode(placement, pod.chip)
    if not (peak_tflops := job.peak_tflops or pod.chip.peak_tflops(mode.dtype)):
        raise UdopError(f"give the {pod.chip.name}'s peak in {mode.dtype} as --gin.PEAK_TFLOPS=...")
    manifest, vocabulary = start.planned_manifest(job)
    registry.use_vocabulary(job.task, vocabulary)
    counted = functools.cache(
        lambda: epoch_size or curriculum.epoch_size(job, manifest, vocabulary)
    )
    stages = curriculum.plan(job, manifest.image_size, placement.parts("batch"), counted)
    state = state_shapes(job, manifest, mode)
    return Plan(
        pod=str(pod),
        mesh=partitioning.described(placement),
        dtype=mode.dtype,
        devices=pod.devices,
        peak_flops=peak_tflops * 1e12,
        usable_bytes=pod.chip.usable_bytes,
        is_estimate=is_estimate,
        parameters=sum(weight.size for weight in jax.tree.leaves(state.weights)),
        state_bytes=sum(map(_bytes_on_a_device, jax.tree.leaves(state))),
        stages=[
            _stage_plan(job, stage, manifest, mode, _FOR_AN_ESTIMATE if is_estimate else {})
            for stage in curriculum.until(stages, job.steps or stages[-1].steps[-1])
        ],
    )


def _at_hand() -> Pod:
    kind = jax.devices()[0].device_kind
    if (chip := chip_of(kind)) is None:
        raise UdopError(f"this host's {kind} is no known accelerator; give --pod, such as 8xH100")
    return Pod(chip, jax.device_count())


def _shapes(tree: Any, sharding_of: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda x, own: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=own), tree, sharding_of(tree)
    )


def state_shapes(job: TrainJob, manifest: Manifest, mode: Mode) -> TrainState:
    weights = weight_shapes(manifest.architecture)
    state = TrainState(np.int32(0), weights, jax.eval_shape(job.optimizer.init, weights))
    return _shapes(state, functools.partial(partitioning.shardings, mode.placement))


def _bytes_on_a_device(x: jax.ShapeDtypeStruct) -> int:
    return int(np.prod(x.sharding.shard_shape(x.shape))) * x.dtype.itemsize


def _flops(config: Architecture, batch: Batch) -> jax.Array:
    """The weights are never read, so they are never made."""
    zeros = jax.tree.map(lambda own: jax.numpy.zeros(own.shape), weight_shapes(config))
    return bind(config, zeros).flops(batch)


def largest_batches(
    job: TrainJob, stage: PlannedStage, manifest: Manifest, mode: Mode
) -> tuple[list[Batch], float]:
    """The shapes of each kind of batch at its largest, and the operations of an average step."""
    settings = curriculum.data_of(job, stage, manifest, shards=1)
    collator, sharding = settings.collator, mode.placement.sharding("batch")
    flops = jax.jit(functools.partial(_flops, manifest.architecture))
    kinds, total = {}, 0.0
    for example, weight in data.sample(settings, _SAMPLE):
        visible = collator.visible(example)
        shape = collator.largest_shape(settings.lengths, visible > 0, example.draws)
        one = collator([example], shape)
        kinds[visible, *one.scored] = one
        total += weight * float(flops(one)) * stage.batch_size
    whole = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            (stage.batch_size, *x.shape[1:]), x.dtype, sharding=sharding
        ),
        list(kinds.values()),
    )
    return whole, total


def _stage_plan(
    job: TrainJob, stage: PlannedStage, manifest: Manifest, mode: Mode, options: dict[str, Any]
) -> StagePlan:
    _log.info("Compiling. %s", stage)
    step: TrainStep = curriculum.step_of(job, stage, manifest, job.optimizer, mode)
    state, peak = state_shapes(job, manifest, mode), 0
    batches, flops = largest_batches(job, stage, manifest, mode)
    for batch in batches:
        memory = step.compiled(state).lower(state, batch).compile(options).memory_analysis()
        new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
        # The next batch arrives while this one is still in use.
        arguments = memory.argument_size_in_bytes + sum(
            map(_bytes_on_a_device, jax.tree.leaves(batch))
        )
        peak = max(peak, arguments + new_outputs + memory.temp_size_in_bytes)
    return StagePlan(
        image_size=stage.image_size or 0,
        steps=len(stage.steps),
        batch_size=stage.batch_size,
        microbatches=step.microbatches(stage.batch_size),
        remat=stage.remat,
        flops_per_step=flops,
        bytes_per_device=peak,
    )
