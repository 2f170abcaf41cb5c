"""UDOP in JAX. Public names load on first use, so importing the package costs nothing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from udop_jax.documents.document import Document, Entity, Page
    from udop_jax.documents.edits import Edit
    from udop_jax.documents.files import read
    from udop_jax.errors import UdopError
    from udop_jax.inference.predictor import Predictor, load
    from udop_jax.objectives.copying import Found
    from udop_jax.objectives.exported import Exported
    from udop_jax.text.vocabulary import Vocabulary

__version__ = "0.1.0"
__all__ = [
    "Document",
    "Edit",
    "Entity",
    "Exported",
    "Found",
    "Page",
    "Predictor",
    "UdopError",
    "Vocabulary",
    "load",
    "read",
]

_HOMES = {
    "Document": "documents.document",
    "Edit": "documents.edits",
    "Entity": "documents.document",
    "Exported": "objectives.exported",
    "Found": "objectives.copying",
    "Page": "documents.document",
    "Predictor": "inference.predictor",
    "UdopError": "errors",
    "Vocabulary": "text.vocabulary",
    "load": "inference.predictor",
    "read": "documents.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
