"""Made-up names, figures and sentences."""

import datetime
import random
import string

_PLACES = "Alder Birch Cedar Delta Ember Fjord Granite Harbor Indigo Juniper Kestrel Lumen".split()
_TRADES = "Foods Freight Labs Metals Office Paper Print Supply Systems Textiles Tools Works".split()
_QUALITIES = "Blue Compact Heavy Large Oak Plain Quick Red Small Spare Steel Yellow Zinc".split()
_GOODS = "bolts boxes cables chairs desks filters jugs lamps panels quilts valves wax".split()
_DATE_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y")
_SENTENCE_PARTS = (
    ("We", "Our team", "The office", "Your agent", "The board", "Head office"),
    ("checked", "will send", "approved", "has moved", "asks for", "expects", "just revised"),
    ("the order", "a new quote", "your claim", "both drafts", "the budget", "six samples"),
    ("last week.", "by Friday.", "as agreed.", "without delay.", "in writing.", "once more."),
)


def coinage(rng: random.Random) -> str:
    """A pronounceable word that no vocabulary has, so that a model must attend to its letters."""
    sounds = ("bcdfghjklmnpqrstvwxyz", "aeiou")
    first = rng.random() < 0.2
    return "".join(rng.choice(sounds[(first + n) % 2]) for n in range(rng.randint(3, 6))).title()


def company(rng: random.Random) -> str:
    name = rng.choice(_PLACES) if rng.random() < 0.6 else coinage(rng)
    return f"{name} {rng.choice(_TRADES)} {rng.choice(['Ltd', 'Inc.', 'GmbH', ''])}".strip()


def address(rng: random.Random) -> str:
    return f"{rng.randrange(1, 200)} {coinage(rng)} {rng.choice(['Road', 'Lane', 'Street', 'Way'])}"


def code(rng: random.Random) -> str:
    letters = "".join(rng.choices(string.ascii_uppercase, k=rng.randint(1, 3)))
    return f"{letters}{rng.choice(['-', ''])}{rng.randrange(100, 10_000)}"


def dates(rng: random.Random) -> tuple[str, str]:
    """A day and a later one, spelt alike."""
    first = datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2500))
    second, spelling = (
        first + datetime.timedelta(rng.choice([14, 30, 60])),
        rng.choice(_DATE_FORMATS),
    )
    return first.strftime(spelling), second.strftime(spelling)


def goods(rng: random.Random) -> str:
    return f"{rng.choice(_QUALITIES)} {rng.choice(_GOODS)}"


def price(rng: random.Random) -> float:
    return rng.randrange(100, rng.choice([2000, 50_000])) / 100


def sentences(rng: random.Random, count: int) -> str:
    return " ".join(rng.choice(part) for _ in range(count) for part in _SENTENCE_PARTS)
