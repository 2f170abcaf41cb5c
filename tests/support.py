"""Builders that several test files share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from udop_jax.checkpoints.model import Manifest, Model
from udop_jax.datasets.corpus import Ocr
from udop_jax.datasets.formats import downloaded
from udop_jax.datasets.gathering import Reader
from udop_jax.documents.document import Document
from udop_jax.folders import own_cache
from udop_jax.models.padding import Shape
from udop_jax.models.udop.batch import Collator
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig, VisionEncoderConfig
from udop_jax.models.weights import initial_weights
from udop_jax.objectives.example import Lengths
from udop_jax.objectives.record import TaskRecord

ROOT = Path(__file__).parent.parent
LABELS = ("date", "total")
VISION_DECODER, VISION_ENCODER = (
    VisionDecoderConfig(32, 4, 48, 1),
    VisionEncoderConfig(24, 2, 48, 1),
)

SHORT_COMPILES = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}

# A model and batches so small that a training run is mostly start-up.
QUICK = [
    "--gin_file=experiments/tiny.gin",
    "--gin.UdopConfig.width=32",
    "--gin.UdopConfig.feed_forward=32",
    "--gin.UdopConfig.encoder_layers=1",
    "--gin.UdopConfig.decoder_layers=1",
    "--gin.VisionDecoderConfig.width=32",
    "--gin.VisionDecoderConfig.layers=1",
    "--gin.AdamW.decay_steps=None",
    "--gin.IMAGE_SIZE=32",
    "--gin.BATCH_SIZE=2",
    "--gin.DROPOUT_RATE=0.1",
    "--gin.EVAL_PERIOD=0",
    "--gin.BEST_METRIC=None",
]


def random_model(vocabulary, image_size=224, paper_variant=False, vision_decoder=None, dual=False):
    """Every weight matters to its output, including those that start at or near zero."""
    vision = (vision_decoder, VISION_ENCODER if dual else None)
    config = UdopConfig(32, 4, 8, 48, 2, 2, len(vocabulary), paper_variant, *vision)
    rng = np.random.default_rng(0)

    def shaken(path, weight):
        name = jax.tree_util.keystr(path)
        deviation = 1.0 if "_bias" in name else 0.03 if "patch" in name else 0.2
        return np.asarray(weight) + rng.normal(0, deviation, weight.shape).astype(np.float32)

    weights = jax.tree.map_with_path(shaken, initial_weights(config, 0))
    tasks = {"forms_tagging": TaskRecord("tagging", "Word Tagging.", LABELS)}
    if vision_decoder:
        tasks["drawing"] = TaskRecord("image_reconstruction", "Masked Image Reconstruction.")
    return Model(Manifest(config, image_size, Lengths(256, 256), tasks), vocabulary, weights)


def collate(examples, image_size, spare=(0, 0), dual=False):
    """Padded to the longest example, and by `spare` more."""
    collator = Collator(image_size, dual)
    longest = np.max([collator.shape(example) for example in examples], axis=0)
    return collator(examples, Shape(*(longest + spare).tolist()))


def grid_page(count, word="w{}", seed=0):
    """`count` words in rows of twenty, without an image."""
    places = np.arange(count)
    corners = np.stack([places % 20 * 50, places // 20 * 12], axis=1)
    corners = corners + np.random.default_rng(seed).integers(0, 3, corners.shape)
    boxes = np.hstack([corners, corners + np.array([40, 8])])
    words = [word.format(place) for place in places]
    return Document.from_words(words, boxes, size=(1000, max(1000, count)))


def read_all(folder, name, split=None, most=None):
    """The documents of a download, but for those whose files a sample leaves out."""
    corpus = downloaded(folder, name)
    reader = Reader(Ocr(cache=own_cache("ocr")), (), corpus.skips_bad_files)
    chosen = [own for own in corpus.documents if split in (None, own.split)][:most]
    return [document for document, _ in map(reader, chosen) if document]


def pytorch_inputs(folder, document, prompt):
    """Made by transformers' own processor."""
    from PIL import Image
    from transformers import AutoProcessor

    from udop_jax.documents.images import upright

    page = document.pages[0]
    image = Image.new("RGB", (8, 8)) if page.image is None else upright(page.image).convert("RGB")
    boxes = (page.boxes / np.tile(page.size, 2)).tolist()
    processor = AutoProcessor.from_pretrained(folder)
    inputs = processor(image, prompt, text_pair=list(page.words), boxes=boxes, return_tensors="pt")
    inputs["bbox"] = inputs["bbox"].float().clamp(max=1)
    if page.image is None:
        del inputs["pixel_values"]
    return processor.tokenizer, inputs


def compare_with_pytorch(ours, folder, document, prompt, target, max_tokens):
    """The largest gap in log-probability, and the greedy text of each side."""
    import torch
    from transformers import UdopForConditionalGeneration

    theirs = UdopForConditionalGeneration.from_pretrained(folder).eval()
    tokenizer, inputs = pytorch_inputs(folder, document, prompt)
    labels = torch.tensor([tokenizer(text_target=target)["input_ids"]])
    with torch.no_grad():
        logits = theirs(**inputs, labels=labels).logits
        tokens = theirs.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
    expected = logits.log_softmax(-1).gather(-1, labels[..., None]).numpy().ravel()
    gap = abs(ours.score(document, prompt, target) - expected).max()
    their_text = ours.vocabulary.decode(tokens[0, 1:].tolist())
    return gap, ours.generate(document, prompt, max_tokens), their_text


def command(*arguments):
    return [sys.executable, "-m", "udop_jax", *map(str, arguments)]


def udop(*arguments, timeout=600, **options):
    """Runs the command in a process of its own, which has to exit by itself."""
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=timeout, **options
    )


class Process(subprocess.Popen):
    """A command in the background. Leaving its `with` block kills it."""

    def __init__(self, arguments, environment=None):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        environment = os.environ | SHORT_COMPILES | (environment or {})
        output = {"stdout": self._log, "stderr": self._log}
        super().__init__(command(*arguments), env=environment, process_group=0, **output)

    @property
    def output(self):
        self._log.seek(0)
        return self._log.read()

    def status(self):
        return self.wait(900)

    def until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def __exit__(self, *_):
        self.kill()
        self.wait()


def rows(file):
    """The whole ones, of a file that may still be written, or not yet."""
    lines = Path(file).read_text().split("\n")[:-1] if Path(file).exists() else []
    return list(map(json.loads, lines))


def losses(model_dir):
    return [(row["step"], row["loss"]) for row in rows(Path(model_dir, "train/metrics.jsonl"))]
