import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from udop_jax.inference.decoding import beam_search
from udop_jax.objectives.question import FREE, Choices
from udop_jax.text.vocabulary import EOS, PAD

TOKENS = 4


def search(table, template, beams, choices=None):
    """The logits depend on the last two tokens, so the cache has to follow its beam."""

    def next_token(previous, position, before):
        logits = jnp.asarray(table)[before, previous]
        return logits if choices is None else logits[:, choices.tokens], previous

    tokens, scores = beam_search(
        next_token, jnp.zeros(beams, int), jnp.array([template]), choices, beams
    )
    return tokens[0].tolist(), float(scores.sum())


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
