"""SeqIO Tasks and Mixtures. Importing this registers those of FUNSD, CORD and synthetic pages."""

from udop_jax.tasks.features import OUTPUT_FEATURES, use_vocabulary
from udop_jax.tasks.sources import SYNTHETIC, SYNTHETIC_SLIPS
from udop_jax.tasks.standard import add_dataset_tasks
from udop_jax.tasks.task import add_task

__all__ = ["OUTPUT_FEATURES", "add_dataset_tasks", "add_task", "use_vocabulary"]

add_dataset_tasks("funsd", title="FUNSD")
add_dataset_tasks("cord", title="CORD")
add_dataset_tasks(SYNTHETIC, title="synthetic pages")
add_dataset_tasks(SYNTHETIC_SLIPS)
