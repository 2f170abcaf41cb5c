"""The figures of `udop plan`, and their table."""

import dataclasses

_GIBIBYTE = 2**30


@dataclasses.dataclass(frozen=True)
class StagePlan:
    image_size: int
    steps: int
    batch_size: int
    microbatches: int
    remat: str
    flops_per_step: float
    bytes_per_device: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """`peak_flops`, `usable_bytes` and `state_bytes` are of one device."""

    pod: str
    mesh: str
    dtype: str
    devices: int
    peak_flops: float
    usable_bytes: float
    is_estimate: bool
    parameters: int
    state_bytes: int
    stages: list[StagePlan]

    @property
    def fits(self) -> bool:
        return all(stage.bytes_per_device <= self.usable_bytes for stage in self.stages)

    @property
    def flops(self) -> float:
        return sum(stage.flops_per_step * stage.steps for stage in self.stages)

    def hours(self, flops: float, utilisation: float) -> float:
        return flops / (self.devices * self.peak_flops * utilisation) / 3600

    def to_json(self, utilisation: float, price: float | None) -> dict[str, object]:
        """`price` is that of one device for an hour."""
        hours = self.hours(self.flops, utilisation)
        cost = None if price is None else hours * self.devices * price
        totals = {"fits": self.fits, "flops": self.flops, "hours": hours, "cost": cost}
        return dataclasses.asdict(self) | totals

    def text(self, utilisation: float, price: float | None) -> str:
        hours = self.hours(self.flops, utilisation)
        cost = "" if price is None else f", which cost {hours * self.devices * price:,.2f}"
        source = "for a CPU: an estimate" if self.is_estimate else "for these devices"
        advice = "Lower MICROBATCH_SIZE, or raise STATE_SHARDS, REMAT or NUM_PARTITIONS."
        return "\n".join(
            [
                f"{self.pod} in {self.dtype}: {self.mesh}.",
                f"{self.parameters:,} parameters. With the optimiser's state, they take "
                f"{self.state_bytes / _GIBIBYTE:.3g} GiB of each device.",
                "",
                *self._table(utilisation),
                "",
                f"Memory is each device's, at the longest lengths, from XLA's analysis {source}.",
                f"It {'fits' if self.fits else 'does not fit'} in the "
                f"{self.usable_bytes / _GIBIBYTE:.1f} GiB that JAX gets."
                + f" {advice}"
                * (not self.fits),
                f"{self.flops:.3g} FLOP in all. At {utilisation:.0%} utilisation that is "
                f"{hours:,.2f} hours, or {hours * self.devices:,.1f} device-hours{cost}.",
            ]
        )

    def _table(self, utilisation: float) -> list[str]:
        heads = "Stage Pixels Steps Batch Microbatches Remat TFLOP/step Hours GiB Fits"
        rows = [heads.split()] + [
            [
                *map(str, (number, stage.image_size, stage.steps, stage.batch_size)),
                *map(str, (stage.microbatches, stage.remat)),
                f"{stage.flops_per_step / 1e12:.4g}",
                f"{self.hours(stage.flops_per_step * stage.steps, utilisation):.2f}",
                f"{stage.bytes_per_device / _GIBIBYTE:.2f}",
                "yes" if stage.bytes_per_device <= self.usable_bytes else "no",
            ]
            for number, stage in enumerate(self.stages, 1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.rjust, row, widths)) for row in rows]
