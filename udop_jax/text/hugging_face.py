"""A vocabulary to and from the tokenizer files of transformers."""

import base64
import json
from pathlib import Path
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from udop_jax.errors import UdopError, reading
from udop_jax.text.encoder_vocabulary import EncoderVocabulary
from udop_jax.text.hub import hugging_face_folder
from udop_jax.text.vocabulary import ADDED_TOKENS, EOS, UNKNOWN, Vocabulary, sentencepiece_proto


def load_vocabulary(source: str) -> Vocabulary:
    """From a SentencePiece file, or from any folder or hub name that stands for a model."""
    path = hugging_face_folder(source)
    in_run = path.glob("checkpoint_*[0-9]/config/spiece.model")
    for file in (path, path / "spiece.model", path / "config/spiece.model", *in_run):
        if file.is_file():
            return Vocabulary.from_file(file)
    if not (path / "tokenizer.json").exists():
        raise UdopError(f"{source}: has no vocabulary, neither spiece.model nor tokenizer.json")
    with reading(path / "tokenizer.json", "a Unigram tokenizer"):
        return _from_tokenizer(json.loads((path / "tokenizer.json").read_bytes()))


def load_encoder_vocabulary(source: str | Path) -> EncoderVocabulary:
    """From a `tokenizer.json` or a SentencePiece file, or any folder or hub name of a model."""
    path = source if isinstance(source, Path) else hugging_face_folder(source)
    own = EncoderVocabulary.file_name
    in_run = path.glob(f"checkpoint_*[0-9]/config/{own}")
    names = (f"config/{own}", "tokenizer.json", "spiece.model", "vocab.json")
    file = next(
        filter(lambda own: own.is_file(), (path, *(path / n for n in names), *in_run)), None
    )
    if file is None:
        raise UdopError(f"{source}: has no vocabulary, neither tokenizer.json nor spiece.model")
    with reading(file, "a vocabulary"):
        settings = file.with_name("tokenizer_config.json")
        kind = (
            json.loads(settings.read_bytes()).get("word_tokenizer_type")
            if settings.exists()
            else None
        )
        uses_jumanpp = kind == "jumanpp" or (kind is None and "nlp-waseda" in str(path))
        if file.name == own:
            return EncoderVocabulary.from_bytes(file.read_bytes())
        if file.name == "vocab.json":
            return EncoderVocabulary.from_merges(file, file.with_name("merges.txt"))
        if file.suffix == ".json":
            return EncoderVocabulary.from_tokenizer(json.loads(file.read_bytes()), uses_jumanpp)
        return EncoderVocabulary.from_sentencepiece(
            sentencepiece_proto(file.read_bytes()), uses_jumanpp
        )


def _from_tokenizer(tokenizer: dict[str, Any]) -> Vocabulary:
    """transformers saves no SentencePiece file, but its JSON has all that one needs."""
    model = ModelProto()
    added = set(ADDED_TOKENS)
    for piece, score in tokenizer["model"]["vocab"]:
        if piece not in added:
            model.pieces.add(piece=piece, score=score)
    normalizer = tokenizer["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if charsmap := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    return Vocabulary.from_proto(model)


def tokenizer_json(vocabulary: Vocabulary) -> dict[str, Any]:
    """The content of a `tokenizer.json` that gives the same ids."""
    model = ModelProto.FromString(vocabulary.sentencepiece_model)
    spec = model.trainer_spec
    if spec.model_type != TrainerSpec.UNIGRAM or spec.byte_fallback:
        raise UdopError(
            "transformers' UDOP tokenizer takes only a Unigram vocabulary without byte fallback"
        )
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    eos = {"SpecialToken": {"id": "</s>", "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": True}
            | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
            for number, token in enumerate(vocabulary.tokens)
            if not UNKNOWN < number < vocabulary.piece_count
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap}
        if charsmap
        else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace],
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, eos],
            "pair": [first, eos, second, eos],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [EOS], "tokens": ["</s>"]}},
        },
        "decoder": metaspace,
        "model": {
            "type": "Unigram",
            "unk_id": UNKNOWN,
            "vocab": [[piece.piece, piece.score] for piece in model.pieces]
            + [[token, 0.0] for token in ADDED_TOKENS],
        },
    }
