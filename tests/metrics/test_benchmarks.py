import json

import anls
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from udop_jax.datasets import due
from udop_jax.documents.labels import Query
from udop_jax.metrics.answers import accuracy, answer_scores, denotes, similarity
from udop_jax.metrics.key_values import key_value_scores
from udop_jax.metrics.regions import mean_average_precision

_TEXTS = st.text("abAB1 ", min_size=1, max_size=8).filter(
    lambda text: text == " ".join(text.split())
)


@given(st.lists(_TEXTS, min_size=1, max_size=3), _TEXTS)
def test_anls_agrees_with_the_anls_package(answers, found):
    ours = answer_scores([[Query("?", tuple(answers))]], [[found]])["anls"]
    assert ours == pytest.approx(anls.anls_score(prediction=found, gold_labels=answers))


def test_anls_is_zero_at_exactly_half():
    assert [similarity("abcd", own) for own in ("ABCD", "abcx", "abxx")] == [1, 0.75, 0]


def test_anls_of_dues_own_example_is_as_worked_by_hand(real_data):
    def read(name):
        lines = (real_data / "samples/due/evaluator" / name).read_text().splitlines()
        return [due.questions(json.loads(line)["annotations"]).queries for line in lines][:1]

    found = [[query.answers[0] for query in own] for own in read("out.jsonl")]
    # 0.30 for 0.28 and 1969 for 1980 are half wrong. The other three are right.
    assert answer_scores(read("ref.jsonl"), found)["anls"] == pytest.approx(3 / 5)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
def test_accuracy_agrees_with_scikit_learn(pairs):
    true, found = zip(*pairs, strict=True)
    ours = accuracy([true, [None]], [found, ["a"]])["accuracy"]
    assert ours == pytest.approx(accuracy_score(true, found))


@pytest.mark.parametrize(
    ("true", "found", "expected"),
    [
        ("Italy | Spain", "spain|ITALY", True),
        ("Italy | Spain", "Italy", False),
        ("Italy", "Italy | Spain", False),
        ("Italy", "Italy | italy", True),
        ("São Paulo (BRA)[2]", '"Sao Paulo."', True),
        ("1990\u20131991", "1990-1991", True),
        ("3", "3.0", True),
        ("3", "3.1", False),
        ("2010-01-xx", "2010-1-xx", True),
        ("2010-xx-xx", "2010", True),
        ("(none)", "", False),
    ],
)
def test_denotations(true, found, expected):
    assert denotes(true, found) is expected


def test_key_value_f1_counts_each_value_once_and_takes_variants():
    true = {"town": [{"": ["Bath", "BATH SPA"]}], "year": [{"": ["1"]}, {"": ["2"]}], "fee": []}
    found = {"town": [{"": "bath spa"}], "year": [{"": "1"}, {"": "1"}], "fee": [{"": "9"}]}
    # Two of four found are right, and two of three true are found.
    assert key_value_scores([true], [found]) == {"f1": pytest.approx(2 * 2 / (4 + 3))}


def test_group_anls_pairs_records_and_takes_near_text_but_only_exact_numbers():
    true = [{"task": ["Parsing"], "value": ["93.1"]}, {"task": ["Tagging"], "value": ["97.2"]}]
    found = [
        {"task": "taging", "value": "97.20"},
        {"task": "Parser", "value": "93.1"},
        {"task": "x"},
    ]
    score = key_value_scores([{"entry": true}], [{"entry": found}])
    assert score == {"group_anls": pytest.approx(2 * 3 / (4 + 5))}


def test_mean_average_precision_as_worked_by_hand():
    true = [("a", 1, (0, 0, 100, 100)), ("b", 2, (0, 0, 100, 100))]
    # The first overlaps by 0.72, which passes five of the ten thresholds. The second is right, but
    # comes after a more confident one on the wrong page, which halves its precision.
    found = [("a", 1, (0, 0, 100, 72), 0.9), ("b", 2, true[1][2], 0.5), ("b", 1, true[1][2], 0.6)]
    scores = mean_average_precision([true, None], [found, found])
    assert scores == pytest.approx({"map": 0.5, "map50": 0.75})
    assert mean_average_precision([true], [[]]) == {"map": 0, "map50": 0}
