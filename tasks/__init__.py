"""SeqIO Tasks and Mixtures. Importing this registers the paper's, and those of synthetic pages."""

from udop_jax.datasets.formats import FORMATS
from udop_jax.tasks.features import OUTPUT_FEATURES, use_vocabulary
from udop_jax.tasks.paper import add_paper_mixtures
from udop_jax.tasks.sources import DRAWN
from udop_jax.tasks.standard import add_dataset_tasks, add_prepared_tasks
from udop_jax.tasks.task import add_task

__all__ = [
    "OUTPUT_FEATURES",
    "add_dataset_tasks",
    "add_prepared_tasks",
    "add_task",
    "use_vocabulary",
]

for _name, _format in FORMATS.items():
    add_dataset_tasks(_name, _format.families)
for _name in DRAWN:
    add_dataset_tasks(_name)
add_paper_mixtures()
