"""The fields, questions and claims that follow from what was written on a page."""

import itertools
import random
from collections.abc import Sequence

from udop_jax.documents.annotated import Group
from udop_jax.documents.labels import Claim, Labels, Query, Region
from udop_jax.documents.synthetic.layouts import LAYOUTS

_QUESTIONS = ("What is the {}?", "Which {} is given?")
KEYS = ("amount", "customer", "date", "due_date", "item", "number", "total", "vendor")
REPEATED = ("item", "amount")


def labels_of(
    category: str, groups: Sequence[Group], regions: Sequence[Region], rng: random.Random
) -> Labels:
    texts = [(group.label, " ".join(word.text for word in group.words)) for group in groups]
    fields: dict[str, tuple[str, ...]] = dict.fromkeys(KEYS, ())
    for (_, before), (label, text) in itertools.pairwise([(None, ""), *texts]):
        if label not in (None, "question"):
            name = before.rstrip(":").lower() if label == "answer" else str(label)
            fields[name] = (*fields.get(name, ()), text)
    facts = {
        name.replace("_", " "): own[0]
        for name, own in fields.items()
        if own and name not in REPEATED
    }
    queries = [Query(rng.choice(_QUESTIONS).format(name), (text,)) for name, text in facts.items()]
    claims = []
    for name, text in facts.items():
        stated = text if rng.random() < 0.5 else _altered(text, rng)
        claims.append(Claim(f"The {name} is {stated}.", stated == text))
    for has in (True, False):
        if keys := [key for key in KEYS if bool(fields[key]) == has]:
            claims.append(Claim(f"It gives the {rng.choice(keys).replace('_', ' ')}.", has))
    other = rng.choice([own for own in LAYOUTS if own != category])
    claims += [
        Claim(f"It is this kind of page: {own}.", own == category) for own in (category, other)
    ]
    fields = {key: fields[key] for key in KEYS}
    return Labels(category, tuple(regions), fields, queries=tuple(queries), claims=tuple(claims))


def _altered(text: str, rng: random.Random) -> str:
    """With one other digit, or else one other letter."""
    alphabet = "0123456789" if any(map(str.isdigit, text)) else "aeioulnrst"
    place = rng.choice([n for n, own in enumerate(text) if own in alphabet] or [len(text) - 1])
    return text[:place] + rng.choice(alphabet.replace(text[place], "")) + text[place + 1 :]
