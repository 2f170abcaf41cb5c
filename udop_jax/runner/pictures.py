"""What a model in training draws on a few fixed pages."""

from collections.abc import Callable, Iterator

from PIL import Image

from udop_jax.inference.engine import Engine
from udop_jax.reports.pictures import comparison
from udop_jax.runner import registry
from udop_jax.runner.jobs import TrainJob

_PAGES = 2


def reconstructions(
    make_engine: Callable[[], Engine], job: TrainJob
) -> Iterator[tuple[str, Image.Image]]:
    """Named pictures for each Task that draws, of held-out pages if it has any."""
    tasks = list(filter(registry.needs_images, registry.tasks(job.task)))
    if not tasks:
        return
    engine = make_engine()
    manifest, held_out = engine.model.manifest, job.eval_split or "validation"
    for task in tasks:
        split = next((own for own in (held_out, job.split) if own in task.splits), None)
        if split and manifest.image_size:
            examples = list(
                registry.examples(task, split, manifest.lengths, job.use_cached, _PAGES)
            )
            for number, pair in enumerate(zip(examples, engine.pictures(examples), strict=True)):
                yield f"{task.name}/{number}", comparison(*pair)
