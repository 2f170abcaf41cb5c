"""Entity-level F1 over BIO tags."""

from collections.abc import Iterator, Sequence


def entity_spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each entity's label, start and stop. As in CoNLL, a stray `I-` tag begins an entity."""
    label, start = "", 0
    for place, tag in enumerate([*tags, "O"]):
        if tag != f"I-{label}":
            if label:
                yield label, start, place
            label, start = tag[2:], place


def entity_f1(
    targets: Sequence[Sequence[str]], predictions: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Micro-averaged, from 0 to 1. An entity counts if its label and both ends are right."""
    true, found = (
        {(number, *span) for number, tags in enumerate(sequences) for span in entity_spans(tags)}
        for sequences in (targets, predictions)
    )
    right = len(true & found)
    return {
        "f1": 2 * right / max(len(true) + len(found), 1),
        "precision": right / max(len(found), 1),
        "recall": right / max(len(true), 1),
    }
