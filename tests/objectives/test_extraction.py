"""A perfect model is played by answering each query with its training example's target."""

import dataclasses

import numpy as np
import pytest

from tests.support import grid_page
from udop_jax import Document, Page
from udop_jax.documents.labels import Labels, Query
from udop_jax.fields.field import Field
from udop_jax.metrics.answers import answer_scores
from udop_jax.metrics.fields import field_scores, unchecked
from udop_jax.objectives import Lengths
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.question import FREE, Decoded
from udop_jax.reports.table import CsvPrinter
from udop_jax.text.vocabulary import EOS

TOTAL, DUE, VENDOR = Field("total", "amount"), Field("due", "date"), Field("vendor")
ITEMS = Field("name", group="items"), Field("price", "amount", group="items")
EXTRACTION, RNG = Extraction((TOTAL, DUE, VENDOR, *ITEMS)), np.random.default_rng(0)


def page(text, size=(1000, 1000)):
    words = text.split()
    return Page.from_words(words, grid_page(len(words)).pages[0].boxes, size=size)


def document(*pages, items=(), **fields):
    values = {own.name: tuple(filter(None, [fields.get(own.name)])) for own in (TOTAL, DUE, VENDOR)}
    return Document(pages, labels=Labels(fields=values, records={"items": items}))


def perfect(objective, labelled, vocabulary, lengths=Lengths(256, 128)):  # noqa: B008
    taught = list(objective(labelled, vocabulary, lengths, RNG))
    queries = objective.queries(labelled, vocabulary, lengths)
    for example, query in zip(taught, queries, strict=True):
        assert (example.inputs == query.inputs).all() and (example.boxes == query.boxes).all()
    decoded = (Decoded(own.targets, np.full(len(own.targets), -0.01)) for own in taught)
    return objective.answer(labelled, vocabulary, list(zip(queries, decoded, strict=True)))


def test_values_come_back_as_printed_with_their_boxes_and_an_absent_one_is_none(vocabulary):
    own = page("Acme 株 式 会 社 ガ ス Sum:1.234,50 € <loc_1> </s>")
    found = perfect(
        EXTRACTION, document(own, total="1234.5", vendor="Acme株式会社ガス"), vocabulary
    )
    assert (found["total"].text, found["total"].value) == ("1.234,50 €", 1234.5)
    assert found["total"].box[0] == own.boxes[7, 0] and found["total"].box[2] == own.boxes[8, 2]
    assert (found["vendor"].text, found["due"], found["items"]) == ("Acme株式会社ガス", None, [])


def test_a_total_on_the_third_page_is_found_in_that_pages_pixels(vocabulary):
    last = page("filler " * 999 + "42.00", size=(2000, 3000))
    found = perfect(EXTRACTION, document(page("a b"), page("c"), last, total="42"), vocabulary)
    assert (found["total"].page, found["total"].box) == (3, tuple(last.boxes[-1]))


@pytest.mark.parametrize("before", range(30, 120, 7))
def test_values_and_records_across_windows_come_back_whole_and_once(vocabulary, before):
    own = page("a " * before + "1 October 2023 Tea 2.50 Cake 2.50 Tea 2.50" + " b" * 150)
    items = tuple({"name": name, "price": "2.5"} for name in ("Tea", "Cake", "Tea"))
    labelled = document(own, items=items, due="2023-10-01")
    found = perfect(EXTRACTION, labelled, vocabulary, Lengths(160, 128))
    assert (found["due"].text, found["due"].value) == ("1 October 2023", "2023-10-01")
    starts = [(record["name"].box, record["price"].box) for record in found["items"]]
    assert starts == [tuple(map(tuple, own.boxes[before + n : before + n + 2])) for n in (3, 5, 7)]
    assert field_scores(*([own] for own in EXTRACTION.compare(labelled, found)))["documents"] == 1


def test_a_value_that_is_not_printed_is_not_taught_as_absent_but_counts_as_wrong(vocabulary):
    labelled = document(page("Total 9.99"), total="10", due=None)
    (example,) = EXTRACTION(labelled, vocabulary, Lengths(), RNG)
    assert "<other_0>" not in vocabulary.decode(example.inputs)
    assert vocabulary.decode(example.targets) == "<other_1><other_2>"
    nothing = EXTRACTION.answer(labelled, vocabulary, [])
    scores = field_scores(*([own] for own in EXTRACTION.compare(labelled, nothing)))
    assert (scores["exact/total"], scores["exact/due"], scores["documents"]) == (0, 1, 0)
    assert not list(
        EXTRACTION(dataclasses.replace(labelled, labels=Labels()), vocabulary, Lengths(), RNG)
    )


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("<other_0> 16.50", None),
        ("<other_0> 116.5", 116.5),
        ("<other_0> $25.00", 25.0),
        ("<other_0> 7.00", -7.0),
        ("<other_0><loc_3><other_77> 5<other_4>", None),
    ],
)
def test_nothing_is_invented_and_a_sign_is_not_lost(vocabulary, said, expected):
    own = document(page("116.50 -7.00 $25.00 -$25.00"))
    (query,) = EXTRACTION.queries(own, vocabulary, Lengths())
    tokens = np.array([*vocabulary.encode(said), EOS])
    total = EXTRACTION.answer(own, vocabulary, [(query, Decoded(tokens, 0 * tokens))])["total"]
    assert (total and total.value) == expected


@pytest.mark.parametrize(("spare", "expected"), [(0, None), (1, "Acme")])
def test_a_value_counts_only_if_the_model_ended_it_within_the_target(vocabulary, spare, expected):
    own, said = document(page("5.00 Acme Ltd")), vocabulary.encode("<other_0> 5.00<other_2> Acme")
    (query,) = EXTRACTION.queries(own, vocabulary, Lengths(targets=len(said) + spare))
    assert (query.targets == FREE).all()
    tokens = np.array([*said, EOS])[: len(query.targets)]
    found = EXTRACTION.answer(own, vocabulary, [(query, Decoded(tokens, 0 * tokens))])
    assert (found["total"].value, found["vendor"] and found["vendor"].text) == (5, expected)


def test_an_answer_that_may_be_either_of_two_unspellable_words_is_none(vocabulary):
    labelled = document(page("Müller Möller"), vendor="Möller")
    assert perfect(EXTRACTION, labelled, vocabulary)["vendor"] is None


def test_a_value_far_from_its_record_is_not_taken_for_its_own(vocabulary):
    labelled = document(page("Tea Cake"), page("clause 7"), items=({"name": "Cake", "price": "7"},))
    first, _ = EXTRACTION(labelled, vocabulary, Lengths(), RNG)
    assert vocabulary.decode(first.targets).endswith("<other_2><other_3> Cake")


def test_a_page_without_words_has_no_fields(vocabulary):
    assert EXTRACTION.queries(document(page("")), vocabulary, Lengths()) == []


def test_each_question_gets_its_answer_from_the_page(vocabulary):
    queries = Query("Who?", ("nobody", "kestrel ltd")), Query("Why <loc_1>?", ())
    labelled = Document((page("x " * 400 + "Kestrel Ltd"),), labels=Labels(queries=queries))
    who, why = answers = perfect(Answering(empty_windows=None), labelled, vocabulary)
    assert (who.text, why) == ("Kestrel Ltd", None)
    assert answer_scores(*([own] for own in Answering().compare(labelled, answers))) == {
        "exact": 1,
        "anls": 1,
    }


def test_the_unchecked_share_stops_where_precision_would_fall():
    found = [(0.9, True)] * 99 + [(0.8, False), (0.7, False)] + [(0.6, True)] * 9
    assert unchecked(found) == (100 / 110, 0.8)
    assert unchecked([(0.5, True), (0.5, False)]) == (0, None)


def test_a_pages_formula_stays_text_in_csv(vocabulary, capsys):
    found = perfect(EXTRACTION, document(page("=1+1 -5.00"), vendor="=1+1", total="-5"), vocabulary)
    CsvPrinter().print("@a.pdf", found)
    cells = capsys.readouterr().out.splitlines()[1].split(",")
    assert (cells[0], cells[1], cells[7]) == ("'@a.pdf", "-5.0", "'=1+1")
