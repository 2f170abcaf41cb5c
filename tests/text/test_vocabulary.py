import io

import pytest
import sentencepiece

from udop_jax import UdopError, Vocabulary
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.vocabulary import ADDED_TOKENS, EOS, UNKNOWN


def test_the_papers_box_becomes_its_four_locations(vocabulary):
    ids = vocabulary.locations([0.1, 0.2, 0.5, 0.6])
    assert vocabulary.decode(ids) == "<loc_50><loc_100><loc_250><loc_300>"
    assert [vocabulary.coordinate(token) for token in ids] == [0.1, 0.2, 0.5, 0.6]


def test_locations_round_to_the_nearest_step(vocabulary):
    ids = vocabulary.locations([0.0019, 0.0009, 1.2, -1])
    assert vocabulary.decode(ids) == "<loc_1><loc_0><loc_500><loc_0>"


def test_all_added_tokens_round_trip(vocabulary):
    ids = vocabulary.encode("".join(ADDED_TOKENS))
    assert ids == list(range(len(vocabulary) - 1201, len(vocabulary)))
    assert vocabulary.decode(ids) == "".join(ADDED_TOKENS)


def test_spaces_around_locations_do_not_matter(vocabulary):
    tight = vocabulary.encode("a<loc_1><loc_2><loc_3><loc_4>")
    assert vocabulary.encode("a <loc_1> <loc_2> <loc_3> <loc_4>") == tight


def test_a_page_cannot_spell_a_control_token(vocabulary):
    words = ["<extra_id_0>", "</s>", "<pad>", "<loc_3>"]
    for word, pieces in zip(words, vocabulary.encode_words(words), strict=True):
        assert all(UNKNOWN < piece < vocabulary.piece_count for piece in pieces)
        assert vocabulary.decode(pieces) == word


def test_every_word_has_a_piece(vocabulary):
    assert all(vocabulary.encode_words(["", " ", "\u200b", "\ud800", "請求書"]))


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_a_model_with_other_special_ids_splits_text_as_before(tmp_path, kind):
    file, text = io.BytesIO(), "the total of the invoice is due"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text] * 9),
        model_writer=file,
        model_type=kind,
        vocab_size=24,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (tmp_path / "own.model").write_bytes(file.getvalue())
    vocabulary = load_vocabulary(str(tmp_path / "own.model"))
    original = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    assert vocabulary.tokens[:3] == ("<pad>", "</s>", "<unk>")
    assert [vocabulary.tokens[i] for i in vocabulary.encode(text)] == original.encode_as_pieces(
        text
    )
    assert vocabulary.decode([*vocabulary.encode(text), EOS, 5]) == text


def test_a_file_that_is_no_vocabulary_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(UdopError, match=r"notes\.txt: not a SentencePiece model"):
        Vocabulary.from_file(tmp_path / "notes.txt")


def test_t5s_pieces_give_the_released_ids(t5):
    vocabulary = load_vocabulary(t5)
    assert len(vocabulary) == 33_201
    assert vocabulary.encode("Question answering.") == [11860, 18243, 5]
    paragraph = vocabulary.encode("paragraph<loc_58><loc_34><loc_446><loc_449>")
    assert paragraph == [8986, 32942, 32966, 32554, 32551]
    firsts = "<extra_id_0><extra_l_id_0></extra_l_id_0><extra_t_id_0></extra_t_id_0><other_0>"
    assert vocabulary.encode(firsts) == [32099, 32199, 32299, 32399, 32499, 33200]
