import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from udop_jax.inference.decoding import beam_search
from udop_jax.layers.placement import Placement
from udop_jax.objectives.question import FREE, Choices
from udop_jax.text.vocabulary import EOS, PAD

TOKENS = 4


def search_all(table, templates, beams, choices=None, stride=1):
    """The logits depend on the last two tokens, so the cache has to follow its beam."""

    def next_token(before, places, asked, cache):
        rows = jnp.arange(len(cache))
        cache = cache.at[rows[:, None], places + 1].set(before, mode="drop")
        place = places[rows, asked]
        logits = jnp.asarray(table)[cache[rows, place], cache[rows, place + 1]]
        return logits if choices is None else logits[:, choices.tokens], cache

    cache = jnp.zeros((len(templates) * beams, len(templates[0]) + 1), int)
    given = jnp.array(templates), choices, beams, stride, Placement()
    tokens, scores = beam_search(next_token, cache, *given)
    return tokens.tolist(), scores.sum(axis=1).tolist()


def search(table, template, beams, choices=None):
    (tokens,), (score,) = search_all(table, [template], beams, choices)
    return tokens, score


def total(table, sequence):
    history = [PAD, PAD, *sequence]
    scores = np.asarray(jax.nn.log_softmax(table))
    return sum(
        scores[tuple(history[i : i + 3])]
        for i in range([*sequence, EOS].index(EOS) + 1)
        if i < len(sequence)
    )


def random_table(seed):
    table = np.random.default_rng(seed).normal(0, 2, (TOKENS,) * 3).astype(np.float32)
    table[..., EOS] -= 1.5
    return table


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed):
    table = random_table(seed)
    best = max(total(table, sequence) for sequence in itertools.product(range(TOKENS), repeat=4))
    tokens, score = search(table, [FREE] * 4, beams=64)
    assert score == pytest.approx(best, abs=1e-5)
    assert total(table, tokens) == pytest.approx(best, abs=1e-5)


def test_one_beam_takes_the_likeliest_choice_between_forced_tokens():
    table, choices = random_table(0), Choices.any_of([2, 3])
    first = 2 + table[PAD, 3, 2:].argmax()
    second = 2 + table[first, 2, 2:].argmax()
    tokens, _ = search(table, [3, FREE, 2, FREE, EOS, EOS], 1, choices)
    assert tokens == [3, first, 2, second, EOS, PAD]


@pytest.mark.parametrize("seed", range(4))
def test_only_the_given_sequences_can_come_out_and_a_wide_beam_finds_the_likeliest(seed):
    table, allowed = random_table(seed), [(2, EOS), (2, 3, EOS), (3, 3, 2, EOS)]
    choices = Choices.of_sequences(allowed)
    (greedy, worse), (widest, better) = (search(table, [FREE] * 5, n, choices) for n in (1, 8))
    assert {tuple(own[: own.index(EOS) + 1]) for own in (greedy, widest)} <= set(allowed)
    assert better >= max(worse, np.log(1 / 3)) - 1e-6


@pytest.mark.parametrize(("beams", "stride"), [(1, 1), (1, 4), (3, 2)])
def test_rows_that_stride_over_forced_tokens_end_as_each_does_alone(beams, stride):
    table, rng = random_table(1), np.random.default_rng(0)
    templates = rng.choice([FREE, 2, 3, EOS], (12, 11), p=[0.3, 0.33, 0.33, 0.04]).tolist()

    def by_hand(template):
        """Beam search as lists, one token at a time."""
        scores, kept = np.asarray(jax.nn.log_softmax(table)), [(0.0, [PAD, PAD])]
        for given in template:
            longer = []
            for score, own in kept:
                if EOS in own or given != FREE:
                    longer.append((score, [*own, PAD if EOS in own else given]))
                else:
                    longer += [(score + x, [*own, t]) for t, x in enumerate(scores[*own[-2:]])]
            kept = sorted(longer, reverse=True)[:beams]
        return kept[0][1][2:], kept[0][0]

    expected, totals = zip(*map(by_hand, templates), strict=True)
    tokens, scores = search_all(table, templates, beams, stride=stride)
    assert tokens == list(expected) and scores == pytest.approx(totals, abs=1e-5)
