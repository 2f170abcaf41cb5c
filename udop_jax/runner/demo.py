"""`udop demo`: two shipped experiments, one after the other, and a report on what they learnt."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from udop_jax.checkpoints import folder
from udop_jax.checkpoints.sources import convert
from udop_jax.documents import files, synthetic
from udop_jax.documents.images import upright
from udop_jax.inference.engine import open_engine
from udop_jax.inference.predictor import load
from udop_jax.layers.placement import Placement
from udop_jax.reports.html import write_html
from udop_jax.reports.results import curves, entity_marks
from udop_jax.runner.configuration import config_text, parse_job
from udop_jax.runner.inspection import inspect
from udop_jax.runner.jobs import EvalJob, InspectJob, Job, TrainJob
from udop_jax.runner.offline import evaluate
from udop_jax.runner.pictures import reconstructions
from udop_jax.runner.train import train

PRETRAINING, FINE_TUNING = "experiments/demo_pretrain.gin", "experiments/demo_finetune.gin"

_log = logging.getLogger(__name__)


def _job[AnyJob: Job](kind: type[AnyJob], experiment: str, **macros: object) -> AnyJob:
    return parse_job(kind, [experiment], [f"{name}={str(own)!r}" for name, own in macros.items()])


class Demo:
    """Running it again in the same folder goes on from where it stopped."""

    page_count = len(synthetic.SEEDS["test"])

    def __init__(self, out: Path) -> None:
        self.out = out
        self.pretrained, self.model = out / "pretrained", out / "model"
        self.exported, self.report = out / "pytorch", out / "report.html"
        self.sample = out / "invoice.png"

    def run(self) -> Mapping[str, Any]:
        """Returns the scores on the test split."""
        _log.info("1/4 Pretraining on four objectives, at 224, 512 and 1024 pixels.")
        pretraining = _job(TrainJob, PRETRAINING, MODEL_DIR=self.pretrained)
        train(pretraining, config_text())

        _log.info("2/4 Fine-tuning to tag words.")
        start = {"INITIAL_CHECKPOINT_PATH": self.pretrained}
        train(_job(TrainJob, FINE_TUNING, MODEL_DIR=self.model, **start), config_text())

        _log.info("3/4 Scoring on unseen pages.")
        test = {"CHECKPOINT_PATH": self.model, "EVAL_OUTPUT_DIR": self.out, "EVAL_SPLIT": "test"}
        (scores,) = evaluate(_job(EvalJob, FINE_TUNING, **test))

        _log.info("4/4 Exporting to PyTorch, and writing the report.")
        if not self.exported.exists():
            convert(str(self.model), self.exported)
        self._write_report(pretraining, scores)
        return scores

    def _write_report(self, pretraining: TrainJob, scores: Mapping[str, Any]) -> None:
        documents = list(map(synthetic.page, synthetic.SEEDS["test"][1:7]))
        files.write_page(documents[0].pages[0], self.sample)
        tagged = [
            (upright(document.pages[0].image or b""), entity_marks(document, words))
            for document, words in zip(documents, load(self.model).tag(documents), strict=True)
        ]
        logs = [(run / "train/metrics.jsonl").read_text() for run in (self.pretrained, self.model)]
        first_stage = min(folder.checkpoints(self.pretrained).items())[1]
        engine = open_engine(str(first_stage), pretraining.mode(Placement()), None, {})
        write_html(
            "demo",
            self.report,
            scores=scores,
            page_count=self.page_count,
            exported=self.exported,
            tagged=tagged,
            curves=[c for log in logs for c in curves(list(map(json.loads, log.splitlines())))],
            drawings=[picture for _, picture in reconstructions(lambda: engine, pretraining)],
            inspection=inspect(
                _job(InspectJob, PRETRAINING, INITIAL_CHECKPOINT_PATH=self.pretrained), 1
            ),
        )
