import dataclasses
import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import grid_page
from tests.text.test_languages import line
from udop_jax import Document, Page, UdopError
from udop_jax.documents import synthetic
from udop_jax.documents.labels import Labels, Query
from udop_jax.fields.field import Field
from udop_jax.objectives import Lengths
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Classification
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.encoder.inputs import Inputs, segment_boxes
from udop_jax.objectives.encoder.pretraining import (
    Pretraining,
    block_mask,
    masked_shares,
    poisson_spans,
)
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.self_supervised import LAYOUT_MODELING
from udop_jax.objectives.tagging import Tagging
from udop_jax.text import jumanpp
from udop_jax.text.encoder_vocabulary import EncoderVocabulary
from udop_jax.text.hugging_face import load_encoder_vocabulary
from udop_jax.text.pieces import Pieces

RNG = np.random.default_rng(0)
TOTAL, DUE = Field("total", "amount"), Field("due", "date")
ITEMS = Field("name", group="items"), Field("price", "amount", group="items")


def perfect(objective, document, vocabulary, lengths=Lengths(), choices=None):  # noqa: B008
    """The answer of a model that gives each taught label a large logit."""
    objective = adapted(objective, vocabulary)
    taught = {
        (e.subject, e.page, e.words): e for e in objective(document, vocabulary, lengths, RNG)
    }
    results = []
    for query in objective.queries(document, vocabulary, lengths):
        own = taught[query.subject, query.page, query.words]
        assert (own.inputs == query.inputs).all() and (own.boxes == query.boxes).all()
        labels = np.concatenate([own.tags, own.category, own.span]).clip(0)
        results.append((query, 20 * np.eye(choices or len(own.inputs))[labels]))
    return objective.answer(document, vocabulary, results)


def page(text):
    words = text.split()
    return Page.from_words(words, grid_page(len(words)).pages[0].boxes, size=(1000, 1000))


@pytest.mark.parametrize("seed", range(5))
def test_tags_classes_and_answers_come_back(seed, encoder_vocabulary):
    document, tagging = synthetic.page(seed), Tagging(synthetic.LABELS)
    true, found = tagging.compare(
        document, perfect(tagging, document, encoder_vocabulary, choices=21)
    )
    assert true == found
    classes = Classification(labels=tuple(synthetic.LAYOUTS))
    assert (
        perfect(classes, document, encoder_vocabulary, choices=5)[0].label
        == document.labels.category
    )
    answers = perfect(Answering(empty_windows=None), document, encoder_vocabulary)
    assert [own.text.lower() for own in answers] == [
        q.answers[0].lower() for q in document.labels.queries
    ]


def test_a_total_printed_last_on_a_later_page_and_line_items_come_back(encoder_vocabulary):
    items = ({"name": "Green tea", "price": "2.5"}, {"name": "Cake", "price": "5"})
    labels = Labels(fields={"total": ("7.5",), "due": ()}, records={"items": items})
    pages = page("Green tea 2.50 Cake 5.00"), page("x " * 900 + "Sum:7,50 €")
    found = perfect(
        Extraction((TOTAL, DUE, *ITEMS)),
        Document(pages, labels=labels),
        encoder_vocabulary,
        choices=9,
    )
    assert (found["total"].text, found["total"].value, found["total"].page) == ("7,50 €", 7.5, 2)
    assert [(own["name"].text, own["price"].value) for own in found["items"]] == [
        ("Green tea", 2.5),
        ("Cake", 5),
    ]
    assert found["due"] is None


def test_a_value_that_is_not_printed_is_not_taught_as_absent(encoder_vocabulary):
    document = Document(
        (page("Total 7.50"),), labels=Labels(fields={"total": ("7.5",), "due": ("2020-01-02",)})
    )
    objective = adapted(Extraction((TOTAL, DUE)), encoder_vocabulary)
    (example,) = objective(document, encoder_vocabulary, Lengths(), RNG)
    assert example.unknown_tags.tolist() == [False, False, False, True, True]
    asked = Document(document.pages, labels=Labels(queries=(Query("When?", ("May",)),)))
    assert not list(
        adapted(Answering(), encoder_vocabulary)(asked, encoder_vocabulary, Lengths(), RNG)
    )


def test_japanese_of_one_character_to_a_word_gives_era_dates_and_yen():
    text = "㈱青葉支払期限令和５年１０月１日合計金１，２３４円也"  # noqa: RUF001
    vocabulary = EncoderVocabulary.train([text[n:] for n in range(9)] * 3, 150)
    labels = Labels(fields={"total": ("1234",), "due": ("2023-10-01",)})
    own = Document((line(list(text)),), labels=labels)
    found = perfect(Extraction((TOTAL, DUE)), own, vocabulary, choices=5)
    assert (found["due"].text, found["due"].box) == (text[7:16], (70, 0, 160, 10))
    assert (found["due"].value, found["total"].value) == ("2023-10-01", 1234)


def test_a_line_is_one_segment_in_truncated_thousandths_and_a_wide_gap_ends_it():
    boxes = [[10, 10, 40, 20], [45, 11, 70, 22], [200, 10, 250, 20]]
    own = Page.from_words(["a", "b", "c"], boxes, size=(300, 600))
    expected = [[33, 16, 233, 36], [33, 16, 233, 36], [666, 16, 833, 33]]
    assert np.rint(segment_boxes(own) * 1000).tolist() == expected


def test_a_page_gives_the_same_input_with_and_without_its_labels(encoder_vocabulary):
    labelled = synthetic.page(0)
    (own,) = labelled.pages
    bare = Document.from_words(own.words, own.boxes, size=own.size)
    first, second = (
        Inputs(d, encoder_vocabulary, Lengths()).after()[0].example() for d in (labelled, bare)
    )
    np.testing.assert_array_equal(first.boxes, second.boxes)


@given(st.integers(0, 400), st.integers(0, 99))
def test_exactly_three_tenths_of_the_tokens_are_hidden(count, seed):
    mask = poisson_spans(count, 0.3, 3, np.random.default_rng(seed))
    assert mask.sum() == min(max(round(0.3 * count), 1), count)


def test_blocks_cover_nearly_75_patches_and_never_more():
    masks = np.array([block_mask(14, 75, RNG) for _ in range(200)])
    assert masks.sum(axis=1).max() == 75 and masks.sum(axis=1).mean() > 70
    grids = masks.reshape(-1, 14, 14)
    assert (grids[:, 1:] & grids[:, :-1]).sum() / grids[:, :-1].sum() > 0.7  # 0.38 if at random.


def test_a_boxs_masked_share_as_worked_by_hand():
    mask = np.array([True, False, False, False])
    boxes = np.array([[0, 0, 0.5, 0.5], [0.25, 0.25, 0.75, 0.5], [0, 0, 1, 1], [1, 1, 1, 1]])
    np.testing.assert_allclose(masked_shares(boxes, mask), [1, 0.5, 0.25, 0])


def test_pretraining_hides_text_as_the_paper_does_and_aligns_only_the_rest(encoder_vocabulary):
    own = dataclasses.replace(synthetic.page(0).pages[0], image_codes=np.arange(196))
    examples = [
        e
        for _ in range(100)
        for e in Pretraining()(Document((own,)), encoder_vocabulary, Lengths(), RNG)
    ]
    shown, hidden, alignments = (
        np.concatenate([getattr(e, n) for e in examples])
        for n in ("inputs", "hidden_tokens", "alignments")
    )
    is_hidden, mask = hidden >= 0, encoder_vocabulary.special("mask")
    assert (shown[is_hidden] == mask).mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == hidden)[is_hidden].mean() == pytest.approx(0.1, abs=0.02)
    assert (alignments[is_hidden] == -1).all() and 0.1 < alignments[alignments >= 0].mean() < 0.4
    first = examples[0]
    assert (first.image_codes == np.where(first.masked_patches, np.arange(196), -1)).all()


def test_an_objective_without_a_head_is_refused(encoder_vocabulary, vocabulary):
    with pytest.raises(UdopError, match="LayoutLMv3 has no head for layout_modeling"):
        adapted(LAYOUT_MODELING, encoder_vocabulary)
    with pytest.raises(UdopError, match="no head for layoutlmv3_pretrain"):
        adapted(Pretraining(), vocabulary)


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_words_get_transformers_ids_but_never_its_control_tokens(t5, name):
    from transformers import AutoTokenizer

    ours, theirs = (
        load_encoder_vocabulary(name),
        AutoTokenizer.from_pretrained(name, add_prefix_space=True),
    )
    words = ["Date:", "Müller", "12,345.00", "unbelievably"]
    (own,) = Inputs(Document((page(" ".join(words)),)), ours, Lengths()).after()
    assert own.example().inputs.tolist() == theirs(words, is_split_into_words=True)["input_ids"]
    assert len(ours) == len(theirs) and ours.special("mask") == theirs.mask_token_id
    for word in ours.encode_words(["</s>", "a<mask>", "<pad>"]):
        assert not set(word) & set(theirs.all_special_ids)


def test_jumanpps_words_keep_their_boxes_through_nfkc(monkeypatch):
    def analysed(text):
        assert text == "(株)ガス請求"
        words = ["(株)", "ガス", "請求"]
        return types.SimpleNamespace(morphemes=[types.SimpleNamespace(text=own) for own in words])

    monkeypatch.setitem(sys.modules, "rhoknp", None)
    with pytest.raises(UdopError, match="extra 'jumanpp'"):
        jumanpp.words("請求")
    monkeypatch.setattr(
        jumanpp, "_analyser", lambda: types.SimpleNamespace(apply_to_sentence=analysed)
    )
    vocabulary = dataclasses.replace(
        EncoderVocabulary.train(["(株) ガス 請求"] * 9, 110), uses_jumanpp=True
    )
    pieces = Pieces.of(line(["㈱", "ｶﾞ", "ｽ", "請", "求"]), vocabulary, 99)
    assert vocabulary.decode(pieces.tokens_in(range(5))) == "(株) ガス 請求"
    assert sorted({tuple(own) for own in np.rint(pieces.boxes[:, ::2] * 1000).tolist()}) == [
        (0, 10),
        (10, 40),
        (40, 60),
    ]


def test_fields_with_one_value_get_a_place_each_or_are_not_taught(encoder_vocabulary):
    fields = Field("subtotal", "amount"), TOTAL
    labels = Labels(fields={"subtotal": ("100",), "total": ("100",)})
    twice = Document((page("Subtotal 100.00 Total 100.00"),), labels=labels)
    found = perfect(Extraction(fields), twice, encoder_vocabulary, choices=5)
    assert found["subtotal"].box[0] < found["total"].box[0]
    once, objective = (
        Document((page("Total 100.00"),), labels=labels),
        adapted(Extraction(fields), encoder_vocabulary),
    )
    (example,) = objective(once, encoder_vocabulary, Lengths(), RNG)
    assert example.unknown_tags.tolist() == [False, True, True, False, False]


def test_spans_are_exact_where_they_can_be_short_enough_to_give_and_few(encoder_vocabulary):
    def taught(text, answers, lengths):
        document = Document((page(text),), labels=Labels(queries=(Query("Who?", answers),)))
        examples = adapted(Answering(), encoder_vocabulary)(
            document, encoder_vocabulary, lengths, RNG
        )
        return [e.owners[e.span].tolist() for e in examples if e.span.any()]

    names = "Jonathan Smyth wrote to Smith"
    assert taught(names, ("Jonathan Smith", "Smith"), Lengths()) == [[4, 4]]
    assert taught(names, ("Jonathan Smith",), Lengths()) == [[0, 1]]
    assert len(taught("1 x " * 60, ("1",), Lengths(24))) == 4
    assert taught("x " * 70, ("x " * 69 + "x",), Lengths()) == []
