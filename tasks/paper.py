"""The Mixtures of the paper's pretraining, and of its ablation of the objectives.

Each dataset's share follows its number of training documents, however many examples each gives.
IIT-CDIP's is parted equally among its objectives.
"""

import functools
from collections.abc import Sequence

import seqio

from udop_jax.datasets.formats import FORMATS
from udop_jax.tasks.standard import has_examples
from udop_jax.tasks.task import DocumentTask

SUPERVISED = (
    "rvl_cdip publaynet docbank kleister_charity pwc deepform websrc visualmrc due_docvqa "
    "infographicsvqa wikitablequestions tabfact"
).split()

_ADDED_IN_TURN = (
    "joint_text_layout",
    "text_recognition",
    "layout_modeling",
    "image_reconstruction",
)


def _rate(task: DocumentTask, shared_by: int = 1) -> float:
    return has_examples(task) * (task.num_input_examples("train") or 0) / shared_by


def _add(name: str, objectives: Sequence[str], supervised: Sequence[str] = ()) -> None:
    shared = functools.partial(_rate, shared_by=len(objectives))
    tasks = [(f"iit_cdip_{own}", shared) for own in objectives]
    labelled = [(f"{own}_{FORMATS[own].families[0]}", _rate) for own in supervised]
    seqio.MixtureRegistry.add(name, [*tasks, *labelled])


def add_paper_mixtures() -> None:
    _add("udop_self_supervised", _ADDED_IN_TURN)
    _add("udop_full", _ADDED_IN_TURN, SUPERVISED)
    _add("udop_ablation_masked_language", ["masked_language"])
    for count, last in enumerate(_ADDED_IN_TURN, 1):
        _add(f"udop_ablation_{last}", _ADDED_IN_TURN[:count])
    _add("udop_ablation_supervised", _ADDED_IN_TURN, SUPERVISED)
