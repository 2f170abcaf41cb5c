"""`udop inspect`: the first examples that a training job would make."""

from udop_jax.checkpoints.model import Manifest
from udop_jax.checkpoints.sources import open_manifest
from udop_jax.documents.feed import Feed
from udop_jax.models.udop.config import UdopConfig
from udop_jax.objectives.example import Lengths
from udop_jax.reports.examples import PAGE_SIDE, Inspection, TaskView, example_view
from udop_jax.runner import registry
from udop_jax.runner.jobs import InspectJob
from udop_jax.runner.start import new_vocabulary
from udop_jax.text.hugging_face import load_vocabulary


def inspect(job: InspectJob, count: int) -> Inspection:
    """About `count` examples, shared among the Tasks by their rates, and at least one of each."""
    source = job.initial_checkpoint
    manifest = open_manifest(source) if source else Manifest(UdopConfig(), None, Lengths())
    image_size = job.image_size_in(next(iter(job.stages), None), manifest.image_size)
    lengths = manifest.resized(image_size or 0, job.feature_lengths).lengths
    rates = registry.rates_in_split(job.task, job.split, image_size is not None)
    vocabulary = load_vocabulary(source) if source else new_vocabulary(job)
    registry.use_vocabulary(job.task, vocabulary)

    feed = Feed(image_size and max(image_size, PAGE_SIDE), job.jitter)
    views = []
    for name, rate in rates.items():
        task, most = registry.fed(name, feed), max(round(count * rate), 1)
        examples = registry.examples(task, job.split, lengths, job.use_cached, most)
        views.append(
            TaskView(name, rate, [example_view(e, vocabulary, image_size) for e in examples])
        )
    return Inspection(registry.find(job.task).name, job.split, image_size, views)
