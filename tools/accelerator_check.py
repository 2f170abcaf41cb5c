"""Checks and times udop-jax on this host's accelerator: `python tools/accelerator_check.py`.

First each attention back end against float32. Then UDOP-large's training step and prediction, on
one device, beside uncompiled transformers. On a CPU, all of it is small. It needs no TensorFlow,
gin or network, and stops on time, with the figures that it has by then.
"""

import argparse
import contextlib
import dataclasses
import functools
import gc
import importlib.metadata
import itertools
import json
import math
import multiprocessing
import os
import queue
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import peer
import sides

from udop_jax.errors import first_line
from udop_jax.objectives.example import Lengths
from udop_jax.runner.chips import GPU_MEMORY_SHARE, chip_of, claim_gpu_memory

Row = dict[str, Any]
Report = Callable[[Row], None]

BATCHES_IN_80_GB = {224: 32, 512: 12, 1024: 3}
GOALS = {224: 2, 1024: 3}
SECONDS = 2
LENGTHS = {"train": sides.LENGTHS, "predict": Lengths(sides.LENGTHS.inputs, sides.NEW_TOKENS + 1)}


def _timing(step: peer.Step, part: str, batch: int) -> Row:
    times, first = sides.timed(step, batch, SECONDS, LENGTHS[part])
    seconds = statistics.median(times)
    return {"batch": batch, "seconds": seconds, "pages_per_second": batch / seconds, "first": first}


def _attempt(report: Report, row: Row, measure: Callable[[], Row]) -> None:
    """One failure should not hide the other figures."""
    try:
        report(row | measure())
    except Exception as error:
        report(row | {"error": f"{type(error).__name__}: {first_line(error)}"})


def ours(
    report: Report, size: str | None, image_sizes: list[int], parts: list[str], patience: float
) -> None:
    """What has not compiled after `patience` seconds is left out."""
    deadline = time.monotonic() + patience
    claim_gpu_memory()
    import attention_check
    import jax

    from udop_jax.checkpoints.model import Manifest
    from udop_jax.layers.mode import Mode
    from udop_jax.models.weights import initial_weights

    device, usual = jax.devices()[0], Mode()
    on_cpu, chip = device.platform == "cpu", chip_of(device.device_kind)
    gigabytes = (device.memory_stats() or {}).get("bytes_limit", 0) / 1e9 / GPU_MEMORY_SHARE
    size = size or ("tiny" if on_cpu else "large")
    batches = {
        own: max(round(BATCHES_IN_80_GB[own] * min(gigabytes / 80, 1)), 1) for own in image_sizes
    }
    setting = {"platform": device.platform, "dtype": usual.dtype, "size": size, "batches": batches}
    report({"part": "setting", "device": f"{jax.device_count()} x {device.device_kind}", **setting})
    has_cudnn = (device.platform, usual.dtype) == ("gpu", "bfloat16")
    usual = dataclasses.replace(usual, remat="full" if 0 < gigabytes < 30 else "none")
    modes = [usual] + [dataclasses.replace(usual, attention="cudnn") for _ in range(has_cudnn)]

    config = sides.architecture(size)
    shared = [initial_weights(config, 0)]

    def prediction(manifest: Manifest, mode: Mode, batch: int) -> sides.Compiled:
        own = sides.our_prediction(manifest, mode)
        own.start(shared[0])(sides.draw_examples(batch, np.random.default_rng(0)))
        return own

    makers: dict[str, Callable[..., sides.Compiled]] = {"predict": prediction}
    makers["train"] = sides.our_training
    pool = ThreadPoolExecutor(os.cpu_count())  # Compiling is most of the time.
    compiling = {
        (part, image_size, mode.attention): pool.submit(
            makers[part], Manifest(config, image_size, sides.LENGTHS), mode, batch
        )
        for mode in modes
        for part in makers
        if part in parts
        for image_size, batch in batches.items()
    }
    checked = [*modes, Mode("float32"), Mode(attention="dense")]
    checked += [Mode("bfloat16", platform="gpu")] * on_cpu
    checks = attention_check.checks(list(dict.fromkeys(checked)), side=12 if on_cpu else 34)
    for case, mode, errors in checks if "attention" in parts else ():
        name = f"{mode.attention}/{mode.dtype}/{mode.platform}"
        limit = attention_check.TOLERANCE[mode.dtype]
        row = {"part": "attention", "case": case, "side": name, "limit": limit}
        _attempt(report, row, lambda errors=errors: {"errors": errors()})
    wait(compiling.values(), deadline - time.monotonic())
    pool.shutdown(wait=False, cancel_futures=True)
    shared.clear()

    def measure(compiled: sides.Compiled, part: str, batch: int) -> Row:
        row = _timing(compiled.start(initial_weights(config, 0)), part, batch)
        if chip and compiled.flops:
            row["mfu"] = compiled.flops / row["seconds"] / (chip.tflops * 1e12)
        return row | {"gigabytes": compiled.gigabytes}

    for (part, image_size, attention), own in compiling.items():
        row = {"part": part, "image_size": image_size, "side": f"udop-jax/{attention}"}
        size_of = (part, batches[image_size])
        _attempt(report, row, lambda own=own, given=size_of: measure(own.result(0), *given))


def theirs(report: Report, setting: Row, parts: list[str]) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    device, dtype = "cuda" if setting["platform"] == "gpu" else "cpu", setting["dtype"]
    width, heads, feed_forward, layers = sides.SIZES[setting["size"]].values()
    sizes = {"d_model": width, "num_heads": heads, "d_ff": feed_forward, "num_layers": layers}
    makers = {"train": peer.training, "predict": peer.prediction}

    def once(part: str, image_size: int, attention: str, batch: int, recomputes: bool) -> Row:
        config = transformers.UdopConfig(
            **sizes,
            image_size=image_size,
            dropout_rate=0.0,
            decoder_start_token_id=0,
            attn_implementation=attention,
        )
        with torch.device(device):
            model = transformers.UdopForConditionalGeneration(config)
        if recomputes:
            model.gradient_checkpointing_enable()
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        row = _timing(makers[part](model, dtype), part, batch) | {"recomputes": recomputes}
        return row | (
            {"gigabytes": torch.cuda.max_memory_allocated() / 1e9} if device == "cuda" else {}
        )

    def measure(part: str, image_size: int, attention: str, batch: int) -> Row:
        """With the largest batch that fits, and recomputing only if none does."""
        halved = [batch >> times for times in range(batch.bit_length())]
        for recomputes, own in itertools.product((False, True), halved):
            gc.collect()
            torch.cuda.empty_cache()
            with contextlib.suppress(torch.OutOfMemoryError):
                return once(part, image_size, attention, own, recomputes)
        raise MemoryError("not even one page fits")

    for attention, part in itertools.product(("sdpa", "eager"), filter(makers.get, parts)):
        for image_size, batch in setting["batches"].items():
            row = {"part": part, "image_size": image_size, "side": f"transformers/{attention}"}
            _attempt(report, row, functools.partial(measure, part, image_size, attention, batch))


def collected(side: Callable[..., None], arguments: tuple[Any, ...], deadline: float) -> list[Row]:
    """Runs a side in a process of its own, which has the device's memory to itself."""
    context, rows = multiprocessing.get_context("spawn"), []
    results = context.Queue()
    process = context.Process(target=_reporting, args=(side, results, *arguments))
    process.start()
    while (process.is_alive() or not results.empty()) and time.monotonic() < deadline:
        with contextlib.suppress(queue.Empty):
            rows.append(results.get(timeout=0.2))
            print(described(rows[-1]), flush=True)
    if process.exitcode != 0:
        cause = "ran out of time" if process.is_alive() else f"exited with {process.exitcode}"
        rows.append({"part": "process", "side": side.__name__, "error": cause})
        print(described(rows[-1]))
    process.kill()
    process.join()
    return rows


def _reporting(side: Callable[..., None], results: Any, *arguments: Any) -> None:
    side(results.put, *arguments)
    results.close()
    results.join_thread()
    os._exit(0)  # Without waiting for a compilation that was given up.


def has_failed(row: Row) -> bool:
    """Written so that a NaN fails."""
    is_near = all(error <= row["limit"] for error in row.get("errors", {}).values())
    return "error" in row or not is_near or not math.isfinite(row.get("first", 0))


def described(row: Row) -> str:
    if row["part"] == "setting":
        return f"{row['device']}, {row['dtype']}, the {row['size']} model"
    start = f"{row['part']:<10}{row.get('case') or row.get('image_size', ''):<15}{row['side']:<24}"
    if "error" in row:
        return f"{start}FAILED: {row['error']}"
    if "errors" in row:
        errors = ", ".join(f"{name} {error:.0e}" for name, error in row["errors"].items())
        return f"{start}{'FAILED' if has_failed(row) else 'ok'}: {errors}"
    optional = {"gigabytes": "{:.1f} GB", "mfu": "utilisation {:.0%}", "recomputes": "recomputing"}
    figures = [
        f"{row['pages_per_second']:7.2f} pages/s",
        f"{row['seconds']:.3f} s for {row['batch']}",
    ]
    figures += [form.format(row[name]) for name, form in optional.items() if row.get(name)]
    return start + ", ".join(figures + ["FAILED: not finite"] * has_failed(row))


def comparisons(rows: list[Row]) -> Iterator[str]:
    """Each back end against the fastest configuration of transformers."""
    timed = [row for row in rows if "seconds" in row]
    for row in (row for row in timed if row["side"].startswith("udop-jax")):
        same = (own for own in timed if all(own[key] == row[key] for key in ("part", "image_size")))
        if peers := [own["pages_per_second"] for own in same if "transformers" in own["side"]]:
            goal = (
                f" (the goal on a GPU is {GOALS[s]}x)" if (s := row["image_size"]) in GOALS else ""
            )
            ratio = row["pages_per_second"] / max(peers)
            yield f"{row['part']} at {s} pixels, {row['side']}: {ratio:.2f}x transformers{goal}"


def main() -> None:
    parts = ["attention", "train", "predict"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--image-size", action="append", type=int, choices=BATCHES_IN_80_GB)
    parser.add_argument("--size", choices=sides.SIZES, help="(default: large, or tiny on a CPU)")
    parser.add_argument("--minutes", type=float, default=7.75, help="the limit (default: 7.75)")
    parser.add_argument("--json", type=Path, help="write all the figures here")
    arguments = parser.parse_args()
    packages = ("jax", "flax", "torch", "transformers")
    installed = {own.name.lower(): own.version for own in importlib.metadata.distributions()}
    print(", ".join(f"{name} {installed.get(name, 'missing')}" for name in packages))

    started, seconds, parts = time.monotonic(), 60 * arguments.minutes, arguments.only or parts
    chosen = (arguments.size, arguments.image_size or list(BATCHES_IN_80_GB), parts)
    rows = collected(ours, (*chosen, 0.5 * seconds), started + 0.7 * seconds)
    if rows[0].get("platform") in ("cpu", "gpu") and parts != ["attention"]:
        rows += collected(theirs, (rows[0], parts), started + seconds)
    print(*comparisons(rows), f"Took {time.monotonic() - started:.0f} s.", sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2))
    sys.exit(any(map(has_failed, rows)))


if __name__ == "__main__":
    main()
