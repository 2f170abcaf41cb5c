"""`udop inspect`: the first examples that a training job would make."""

from udop_jax.documents.feed import Feed
from udop_jax.reports.examples import PAGE_SIDE, Inspection, TaskView, example_view
from udop_jax.runner import registry
from udop_jax.runner.jobs import InspectJob
from udop_jax.runner.start import planned_start


def inspect(job: InspectJob, count: int) -> Inspection:
    """About `count` examples, shared among the Tasks by their rates, and at least one of each."""
    manifest, vocabulary = planned_start(job)
    image_size = job.image_size_in(next(iter(job.stages), None), manifest.image_size)
    lengths = manifest.resized(image_size or 0, {}).lengths
    rates = registry.rates_in_split(job.task, job.split, image_size is not None)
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
