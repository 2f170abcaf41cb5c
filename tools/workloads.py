"""What `benchmark.py` times. Each side of a workload yields laps, of which the first warms it up.

The models have random weights, and the vocabularies of T5 and RoBERTa. Pages are FUNSD's.
"""

import dataclasses
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import peer
import sides

import udop_jax as udop
from udop_jax.documents import funsd
from udop_jax.documents.feed import Feed, jittered
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.generation import Generation
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.tagging import Tagging
from udop_jax.text.hugging_face import load_encoder_vocabulary, load_vocabulary
from udop_jax.text.vocabulary import EOS

if TYPE_CHECKING:
    from udop_jax.checkpoints.model import Manifest

DROPOUT_RATE = 0.1
QUESTION = "What is the date of this form?"
ASKING = Generation(f"{Answering.prompt} {QUESTION}", sides.NEW_TOKENS)
TAGGING = Tagging(("answer", "header", "question"))


class Lap(NamedTuple):
    """A `loss` shows that both sides do the same. Only our side counts `flops`."""

    seconds: float
    loss: float | None = None
    flops: float = 0
    gigabytes: float = 0


class Folders(NamedTuple):
    funsd: Path
    work: Path

    @property
    def ours(self) -> Path:
        return self.work / "ours"

    @property
    def theirs(self) -> Path:
        return self.work / "theirs"

    def forms(self, *splits: str) -> list[udop.Document]:
        files = (sorted((self.funsd / funsd.SPLITS[own]).glob("*.json")) for own in splits)
        return list(map(funsd.read, itertools.chain(*files)))


def _timed(run: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterator[tuple[Any, float, Any]]:
    for own in inputs:
        started = time.perf_counter()
        result = run(own)
        yield own, time.perf_counter() - started, result


@dataclasses.dataclass(frozen=True)
class Workload:
    """`model` is "layoutlmv3", or one of UDOP's `sides.SIZES`."""

    model: str = "small"
    image_size: int = 224
    lengths: Lengths = sides.LENGTHS
    laps: int = 7

    @property
    def takes_turns(self) -> bool:
        """Two of the large model do not fit in memory together."""
        return self.model != "large"

    @property
    def is_udop(self) -> bool:
        return self.model in sides.SIZES

    def vocabulary(self) -> Any:
        if self.is_udop:
            return load_vocabulary("google-t5/t5-small")
        return load_encoder_vocabulary("FacebookAI/roberta-base")

    def manifest(self) -> "Manifest":
        from udop_jax.checkpoints.model import Manifest
        from udop_jax.models.layoutlmv3.config import LayoutLMv3Config

        tasks = {"funsd_tagging": TaskRecord(TAGGING.kind, TAGGING.prompt, TAGGING.labels)}
        if not self.is_udop:
            config = LayoutLMv3Config(tags=len(TAGGING.tags))
            return Manifest(config, self.image_size, self.lengths, tasks)
        tasks["questions"] = TaskRecord(Answering.kind, Answering.prompt)
        return Manifest(sides.architecture(self.model), self.image_size, self.lengths, tasks)

    def set_up(self, folders: Folders) -> None:
        from udop_jax.checkpoints.folder import save_model
        from udop_jax.checkpoints.model import Model
        from udop_jax.checkpoints.sources import export
        from udop_jax.models.weights import initial_weights

        weights = initial_weights(self.manifest().architecture, 0)
        # With a logit of 0 it never wins, so both sides write all their tokens.
        weights["token_embedding"] = weights["token_embedding"].at[EOS].set(0)
        model = Model(self.manifest(), self.vocabulary(), weights)
        save_model(model, folders.ours)
        export(model, folders.theirs)

    def ours(self, folders: Folders) -> Iterator[Lap]:
        raise NotImplementedError

    def theirs(self, folders: Folders, side: peer.Peer) -> Iterator[Lap]:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Steps(Workload):
    """Training on random examples of full length, without dropout. A lap is a step."""

    batch_size: int = 1

    def _laps(self, step: peer.Step, flops: float = 0) -> Iterator[Lap]:
        rng = np.random.default_rng(0)
        drawn = (sides.draw_examples(self.batch_size, rng, self.lengths) for _ in itertools.count())
        return (Lap(seconds, loss, flops) for _, seconds, loss in _timed(step, drawn))

    def ours(self, folders: Folders) -> Iterator[Lap]:
        from udop_jax.checkpoints.folder import load_model
        from udop_jax.layers.mode import Mode

        compiled = sides.our_training(self.manifest(), Mode(), self.batch_size)
        return self._laps(compiled.start(load_model(folders.ours).weights), compiled.flops)

    def theirs(self, folders: Folders, side: peer.Peer) -> Iterator[Lap]:
        return self._laps(peer.training(side.load(folders.theirs, 0.0), side.dtype))


@dataclasses.dataclass(frozen=True)
class Epoch(Workload):
    """`udop train` on FUNSD with a recipe's settings, beside a loop over the same objective."""

    recipe: str = ""
    batch_size: int = 1
    steps_in_a_lap: int = 1
    jitter: float = 0.0

    @property
    def takes_turns(self) -> bool:
        """The command does not rest between laps."""
        return False

    def ours(self, folders: Folders, command: Callable[..., Any] | None = None) -> Iterator[Lap]:
        """`command` takes the arguments of `udop train`, in place of a process of its own."""
        macros = {
            "MODEL_DIR": folders.work / "run",
            "INITIAL_CHECKPOINT_PATH": folders.ours,
            "MIXTURE_OR_TASK_NAME": "funsd_tagging",
            "TRAIN_STEPS": (self.laps + 1) * self.steps_in_a_lap,
            "BATCH_SIZE": self.batch_size,
            "JITTER": self.jitter,
            "DROPOUT_RATE": DROPOUT_RATE,
            "EVAL_PERIOD": 0,
        }
        data = f"--tfds_data_dir={folders.work}"
        udop_command("prepare", folders.funsd, "--name=funsd", data)
        given = (f"--gin.{name}={value}" for name, value in macros.items())
        train = command or udop_command
        train("train", f"--gin_file=experiments/{self.recipe}.gin", *given, data)
        lines = (folders.work / "run/train/metrics.jsonl").read_text().splitlines()
        rows = [
            (own["seconds_per_step"], own["tflops_per_device"]) for own in map(json.loads, lines)
        ]
        for seconds, tflops in np.reshape(rows, (-1, self.steps_in_a_lap, 2)).swapaxes(1, 2):
            yield Lap(seconds.sum(), flops=1e12 * seconds @ tflops)

    def theirs(self, folders: Folders, side: peer.Peer) -> Iterator[Lap]:
        step = peer.training(side.load(folders.theirs, DROPOUT_RATE), side.dtype)
        vocabulary, forms, rng = self.vocabulary(), folders.forms("train"), np.random.default_rng(0)
        objective, feed = adapted(TAGGING, vocabulary), Feed(self.image_size, self.jitter)
        examples = (
            example
            for _ in itertools.count()
            for place in rng.permutation(len(forms))
            for example in objective(feed(forms[place], rng), vocabulary, self.lengths, rng)
        )

        def lap(_: int) -> None:
            for _ in range(self.steps_in_a_lap):
                step(list(itertools.islice(examples, self.batch_size)))

        return (Lap(seconds) for _, seconds, _ in _timed(lap, itertools.count()))


@dataclasses.dataclass(frozen=True)
class Pages(Workload):
    """From documents to answers, warm. The peer gets our windows, sorted into its batches."""

    question: Generation | Tagging = ASKING
    pages: int = 1
    their_batch_size: int = 16

    def _documents(self, folders: Folders) -> Iterator[list[udop.Document]]:
        """The first lap is repeated. Later ones have other pages, or the same ones moved."""
        rng, forms = np.random.default_rng(0), folders.forms("test", "train")
        for lap in itertools.count():
            start = max(lap - 1, 0) * (self.pages == 1)
            yield [_shifted(own, rng) for own in forms[start : start + self.pages]]

    def _timed(self, answer: Callable[[Any], Any], folders: Folders) -> Iterator[Any]:
        if self.pages == 1:  # Or a lap would time the compiling of its page's length.
            list(map(answer, itertools.islice(self._documents(folders), self.laps + 1)))
        return _timed(answer, self._documents(folders))

    def _queries(self, documents: list[udop.Document], vocabulary: Any) -> list[Any]:
        question = adapted(self.question, vocabulary)
        return [q for own in documents for q in question.queries(own, vocabulary, self.lengths)]

    def ours(self, folders: Folders) -> Iterator[Lap]:
        model, question = udop.load(folders.ours), self.question

        def answer(documents: list[udop.Document]) -> Any:
            if isinstance(question, Tagging):
                return model.tag(documents)
            return model.generate(documents, question.prompt, question.max_tokens)

        for documents, seconds, _ in self._timed(answer, folders):
            queries = self._queries(documents, model.vocabulary)
            yield Lap(seconds, flops=sides.prediction_flops(model.manifest, queries, question))

    def theirs(self, folders: Folders, side: peer.Peer) -> Iterator[Lap]:
        step = peer.prediction(side.load(folders.theirs), side.dtype)
        vocabulary, size = self.vocabulary(), self.their_batch_size

        def answer(documents: list[udop.Document]) -> None:
            queries = self._queries(documents, vocabulary)
            queries.sort(key=lambda own: (len(own.targets), len(own.inputs)))
            for start in range(0, len(queries), size):
                step(queries[start : start + size])

        return (Lap(seconds) for _, seconds, _ in self._timed(answer, folders))


def _shifted(form: udop.Document, rng: np.random.Generator) -> udop.Document:
    """With an image file that no cache has seen."""
    from udop_jax.documents.images import encoded

    (page,) = jittered(form, 0.005, rng).pages
    return udop.Document((dataclasses.replace(page, image=encoded(page.image, "PNG")),))


@dataclasses.dataclass(frozen=True)
class Process(Workload):
    """A whole process that asks about a PDF of one page. Its first run may fill caches on disk."""

    def set_up(self, folders: Folders) -> None:
        from reportlab.pdfgen.canvas import Canvas

        super().set_up(folders)
        (page,) = folders.forms("test")[0].pages
        canvas = Canvas(str(folders.work / "form.pdf"), page.size, initialFontSize=8)
        for word, (left, _, _, bottom) in zip(page.words, page.boxes.tolist(), strict=True):
            canvas.drawString(left, page.size[1] - bottom, word)
        canvas.save()

    def ours(self, folders: Folders) -> Iterator[Lap]:
        given = ["predict", folders.ours, folders.work / "form.pdf", "--ask", QUESTION]
        return (Lap(own) for _, own, _ in _timed(lambda _: udop_command(*given), itertools.count()))

    def theirs(self, folders: Folders, side: peer.Peer) -> Iterator[Lap]:
        given = [peer.__file__, folders.theirs, folders.work / "form.pdf", QUESTION, side]
        return (Lap(own) for _, own, _ in _timed(lambda _: _python(*given), itertools.count()))


def udop_command(*arguments: object) -> None:
    _python("-m", "udop_jax", *arguments)


def _python(*arguments: object) -> None:
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)


_FUNSD_RECIPE = Lengths(160, 240)
WORKLOADS: dict[str, Workload] = {
    "train-224": Steps(batch_size=4),
    "train-512": Steps(image_size=512, batch_size=2, laps=5),
    "train-1024": Steps(image_size=1024, laps=3),
    "train-384": Steps(image_size=384, lengths=Lengths(298, 57), batch_size=3, laps=5),
    "train-funsd": Epoch(
        lengths=_FUNSD_RECIPE, recipe="funsd_small", batch_size=3, steps_in_a_lap=25, jitter=0.08
    ),
    "train-large": Steps("large", laps=3),
    "ask-224": Pages(laps=15),
    "ask-512": Pages(image_size=512),
    "ask-1024": Pages(image_size=1024, laps=5),
    "ask-batch": Pages(pages=64, laps=3),
    "tag": Pages(lengths=_FUNSD_RECIPE, question=TAGGING, pages=50, their_batch_size=64, laps=3),
    "layoutlmv3-train": Epoch(
        "layoutlmv3", recipe="funsd_layoutlmv3", batch_size=2, steps_in_a_lap=10, laps=4
    ),
    "layoutlmv3-predict": Pages(
        "layoutlmv3", question=TAGGING, pages=50, their_batch_size=2, laps=3
    ),
    "cold-predict": Process(lengths=Lengths(512, sides.NEW_TOKENS + 1), laps=5),
}
