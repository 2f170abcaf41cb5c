import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import udop_jax
from tests import support
from udop_jax import Document, Page
from udop_jax.checkpoints.folder import load_model
from udop_jax.checkpoints.warm_start import warm_start
from udop_jax.cli.main import run
from udop_jax.fields.field import Field
from udop_jax.fields.text import PageText
from udop_jax.objectives import Lengths
from udop_jax.objectives.self_supervised import TEXT_RECOGNITION
from udop_jax.objectives.tagging import Tagging
from udop_jax.tasks.prepare import prepare
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.pieces import Pieces, page_text
from udop_jax.text.vocabulary import UNKNOWN, Vocabulary


def line(words, gap=0):
    """Each character is ten pixels wide, on a page of a thousand."""
    ends = np.cumsum([10 * len(word) + gap for word in words])
    boxes = [(end - 10 * len(word), 0, end, 10) for word, end in zip(words, ends, strict=True)]
    return Page.from_words(words, boxes, size=(1000, 1000))


@pytest.fixture(scope="module")
def japanese():
    texts = [
        f"{word}{other}" for word in ("請求書", "合計", "円") for other in "あいうえおかきくけこ"
    ]
    return Vocabulary.train([*texts, *(own[::-1][0] + own[:-1] for own in texts)] * 5, 130)


def test_a_piece_has_the_box_of_its_own_characters_however_ocr_cut_them(japanese):
    cuts = [list("請求書合計"), ["請求", "書合計"], ["請求書合計"]]
    for pieces in (Pieces.of(line(words), japanese, 99) for words in cuts):
        spelt = [japanese.tokens[own].lstrip("▁") for own in pieces.tokens_in(range(5))]
        boxes = dict(zip(spelt, (pieces.boxes * 1000).round().tolist(), strict=True))
        assert (boxes["請求書"], boxes["合計"]) == ([0, 0, 30, 10], [30, 0, 50, 10])


def test_characters_far_apart_are_not_one_text():
    assert page_text(line(list("合計12"), gap=2)) == "合計12"
    assert page_text(line(list("合計12"), gap=30)) == "合 計 1 2"
    assert page_text(line(list("ab12"), gap=2)) == "a b 1 2"
    for text in ("Plan A 1 x 3 ฿100", "그 외 1 개", "Plan A 1 ・"):
        assert page_text(line(text.split(), gap=2)) == text


def test_an_amount_is_found_where_ocr_gives_each_character_alone():
    text = PageText.of(line(list("合計¥1,234-")))
    (span,) = Field("total", "amount").places("1234", text)
    assert (text.printed(span), text.words(span)) == ("¥1,234-", range(2, 9))


@given(
    st.lists(st.text("請求書合計㈱ｶﾞa1 ", max_size=4), min_size=1, max_size=20), st.integers(0, 9)
)
def test_every_word_keeps_one_tag_and_no_text_is_lost(japanese, words, seed):
    document, rng = Document((line(words),)), np.random.default_rng(seed)
    (query,) = Tagging(("a",)).queries(document, japanese, Lengths())
    assert (query.targets == -1).sum() == len(words) and len(query.boxes) == len(query.inputs)
    (masked,) = TEXT_RECOGNITION(document, japanese, Lengths(), rng)
    shown = masked.inputs.tolist()[len(japanese.encode(TEXT_RECOGNITION.prompt)) :]
    plain = [own for own in [*shown, *masked.targets] if 1 < own < japanese.piece_count]
    assert sorted(plain) == sorted(Pieces.of(document.pages[0], japanese, 99).tokens_in(range(99)))


def test_embeddings_follow_their_text_to_another_place(painter):
    old = painter.vocabulary
    new = Vocabulary.train(["請求書 TotalTotal invoice Total"] * 9, 120)
    config = support.random_model(new, vision_decoder=support.VISION_DECODER).manifest.architecture
    before, after = painter.weights, warm_start(painter, config, 0, None, new).weights
    shared = set(old.tokens) & set(new.tokens)
    assert sum(old.tokens.index(own) != new.tokens.index(own) for own in shared) > 1201
    for text in shared:
        np.testing.assert_array_equal(
            after["token_embedding"][new.tokens.index(text)],
            before["token_embedding"][old.tokens.index(text)],
        )
    letters = (own["vision_decoder"]["character_embedding"]["table"] for own in (before, after))
    np.testing.assert_array_equal(*(table[:256] for table in letters))


def test_a_corpus_that_cannot_be_spelt_is_refused_until_the_vocabulary_is_extended(
    model, model_folder, tmp_path, capsys
):
    prepare("kanji", {"train": [Document((line(["請求書", "合計", "Total"]),))]})
    job = ["train", "--gin.MIXTURE_OR_TASK_NAME=kanji_joint_text_layout", "--gin.IMAGE_SIZE=0"]
    job += [f"--gin.INITIAL_CHECKPOINT_PATH={model_folder}"]
    job += [f"--gin.MODEL_DIR={tmp_path}", "--gin.TRAIN_STEPS=1", "--gin.BATCH_SIZE=1"]
    assert run(job) == 1
    assert "cannot spell 67% of the words" in capsys.readouterr().err
    assert run([*job, "--gin.VOCABULARY=extended"]) == 0
    assert run([*job, "--gin.VOCABULARY=extended"]) == 0  # It resumes.
    trained = load_model(tmp_path / "checkpoint_1")
    assert len(trained.vocabulary) == len(model.vocabulary) + 5
    assert trained.vocabulary.decode(trained.vocabulary.encode("請求書 合計")) == "請求書 合計"
    rows = (
        own.weights["token_embedding"][own.vocabulary.added("<loc_7>")] for own in (model, trained)
    )
    np.testing.assert_allclose(*rows, atol=1e-4)
    assert udop_jax.load(tmp_path).vocabulary == trained.vocabulary


def test_t5_spells_xfund_once_extended_and_english_as_before(t5, real_data):
    forms = json.loads((real_data / "samples/xfund/ja.val.json").read_bytes())["documents"]
    words = [w["text"] for form in forms for own in form["document"] for w in own["words"]]
    words, old = list(filter(str.strip, words)), load_vocabulary(t5)
    new = old.extended(words)
    lacking = [np.mean([UNKNOWN in own for own in v.encode_words(words)]) for v in (old, new)]
    assert lacking[0] > 0.9 and lacking[1] == 0
    assert new.encode("Question answering.") == [11860, 18243, 5]
