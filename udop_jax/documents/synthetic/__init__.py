"""Seeded, labelled pages, for trying everything without data. All names and figures are made up."""

import dataclasses
import random

from udop_jax.documents.annotated import annotated_document
from udop_jax.documents.document import Document
from udop_jax.documents.synthetic.layouts import LABELS, LAYOUTS, REGIONS, slip_layout
from udop_jax.documents.synthetic.questions import KEYS, REPEATED, labels_of
from udop_jax.documents.synthetic.scanner import scan

__all__ = ["KEYS", "LABELS", "LAYOUTS", "REGIONS", "REPEATED", "SEEDS", "SLIP_SIZE", "page", "slip"]

SEEDS = {"validation": range(64), "test": range(64, 192), "train": range(192, 1_000_192)}
SLIP_SIZE = 224


def page(seed: int) -> Document:
    """The page of this seed, always the same one. The five kinds take turns."""
    rng = random.Random(seed)
    category = list(LAYOUTS)[seed % len(LAYOUTS)]
    scanned = scan(LAYOUTS[category](rng), rng.randint(12, 15), rng)
    document = annotated_document(f"{category}-{seed}", scanned.groups, image=scanned.image)
    labels = labels_of(category, scanned.groups, scanned.regions, rng)
    return dataclasses.replace(document, labels=labels)


def slip(seed: int) -> Document:
    """A small, square, unlabelled page whose capitals and digits are at least 12 pixels high."""
    rng = random.Random(seed)
    scale = rng.randint(18, 22)
    scanned = scan(slip_layout(rng, SLIP_SIZE / scale), scale, rng)
    return annotated_document(f"slip-{seed}", scanned.groups, image=scanned.image)
