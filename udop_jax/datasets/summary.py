"""What `udop prepare` says at its end. What needs a look comes last, between stars."""

from collections.abc import Iterator, Sequence

from udop_jax.datasets.census import Census
from udop_jax.datasets.corpus import SPLITS, Corpus
from udop_jax.fields.field import Field

_ORDERS = {True: ", day first", False: ", month first", None: ""}
_LABELS_SHOWN = 20


def summary(corpus: Corpus, census: Census, folder: object, tasks: Sequence[str]) -> Iterator[str]:
    sizes = census.named("documents")
    counts = ", ".join(f"{sizes[split]} {split}" for split in SPLITS if split in sizes)
    yield f"Prepared {counts} documents in {folder}."
    images = sum(census.named("images").values())
    yield f"  pages: {census['pages',]}, of which {images} have images"
    for what, heading in (("class", "classes"), ("region", "regions")):
        if labels := [f"{name} ({count})" for name, count in census.named(what).items()]:
            more = ", ..." * (len(labels) > _LABELS_SHOWN)
            yield f"  {heading}: {', '.join(labels[:_LABELS_SHOWN])}{more}"
    for what, heading in (("questions", "questions"), ("claims", "statements")):
        if census[what,]:
            yield f"  {heading}: {census[what,]}"
    for field in map(census.learnt, corpus.fields):
        yield from _of_field(field, census, is_own=corpus.title is None)
    names = f"{', '.join(tasks[:-1])} or {tasks[-1]}"
    yield f"Train on {names}." if "train" in sizes else f"It has no train split. Score on {names}."
    yield from corpus.notes
    if skipped := sum(census.named("skipped").values()):
        yield f"*** {skipped} FILES WERE SKIPPED; each is named above. ***"


def _of_field(field: Field, census: Census, is_own: bool) -> Iterator[str]:
    given, found, absent = (census[own, field.path] for own in ("given", "found", "absent"))
    share = f"{found / given:.0%} of its {given} values are on their pages" if given else "empty"
    lacking = f"; absent from {absent}" * bool(absent)
    yield f"  {field.path} ({field.type}{_ORDERS[field.day_first]}): {share}{lacking}"
    if is_own and found < given / 2:
        yield f"  *** FEW WERE FOUND. If its type is wrong, give --field {field.path}=TYPE. ***"
