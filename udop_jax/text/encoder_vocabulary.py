"""The vocabulary of LayoutLMv3 or a RoBERTa: a tokenizer in Hugging Face's format."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import decoders, models, normalizers, pre_tokenizers

from udop_jax.errors import UdopError
from udop_jax.text import jumanpp
from udop_jax.text.vocabulary import Vocabulary

_SPECIAL = {
    "start": ("<s>", "[CLS]"),
    "separator": ("[SEP]", "</s>"),
    "padding": ("<pad>", "[PAD]"),
    "mask": ("<mask>", "[MASK]"),
    "unknown": ("<unk>", "[UNK]"),
}


@dataclasses.dataclass(frozen=True)
class EncoderVocabulary:
    """Has the methods of `Vocabulary` for plain text.

    Attributes:
        tokenizer_json: The content of a `tokenizer.json`.
        uses_jumanpp: Whether Japanese is cut into Juman++'s words before it is encoded.
    """

    tokenizer_json: str = dataclasses.field(repr=False)
    uses_jumanpp: bool = False
    file_name: ClassVar[str] = "vocabulary.json"

    @classmethod
    def from_tokenizer(cls, content: dict[str, Any], uses_jumanpp: bool = False) -> Self:
        """Each word gets a space before it, and nothing is added, padded or cut off."""
        if (content["pre_tokenizer"] or {}).get("type") == "ByteLevel":
            content["pre_tokenizer"]["add_prefix_space"] = True
        own = cls(json.dumps(content | {"padding": None, "truncation": None}), uses_jumanpp)
        own.special("start")  # Fails now if it is no tokenizer of this family.
        return own

    @classmethod
    def from_sentencepiece(cls, model: ModelProto, uses_jumanpp: bool = False) -> Self:
        """Its ids are kept. Those of the special tokens that it lacks are added."""
        unknown = next(n for n, own in enumerate(model.pieces) if own.type == own.UNKNOWN)
        pieces = [(own.piece, own.score) for own in model.pieces]
        tokenizer = tokenizers.Tokenizer(models.Unigram(pieces, unknown))
        if charsmap := model.normalizer_spec.precompiled_charsmap:
            tokenizer.normalizer = normalizers.Precompiled(charsmap)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.decoder = decoders.Metaspace()
        known = dict(pieces)
        names = [
            next(filter(known.__contains__, own), own[own[0] == "[SEP]"])
            for own in _SPECIAL.values()
        ]
        tokenizer.add_special_tokens(names)
        return cls.from_tokenizer(json.loads(tokenizer.to_str()), uses_jumanpp)

    @classmethod
    def from_merges(cls, vocabulary: Path, merges: Path) -> Self:
        """The two files of byte-level BPE, which are all that Microsoft's folders have."""
        tokenizer = tokenizers.ByteLevelBPETokenizer(
            str(vocabulary), str(merges), trim_offsets=True
        )
        return cls.from_tokenizer(json.loads(tokenizer.to_str()))

    @classmethod
    def train(cls, texts: Iterable[str], pieces: int) -> Self:
        learnt = ModelProto.FromString(Vocabulary.train(texts, pieces).sentencepiece_model)
        return cls.from_sentencepiece(learnt)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**json.loads(content))

    def to_bytes(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    def extended(self, texts: Iterable[str]) -> Self:
        """With a piece for each character that it lacks. RoBERTa's own lacks none."""
        normalise = self._tokenizer.normalizer.normalize_str if self._tokenizer.normalizer else str
        lacking = self.cannot_spell(sorted({own for text in texts for own in normalise(text)}))
        content = json.loads(self.tokenizer_json)
        if lacking:
            pieces = content["model"]["vocab"]
            pieces += [[own, 0.0] for own in self.tokens[len(pieces) :]]
            rarest = min(score for _, score in pieces)
            pieces += [[own, rarest] for own in lacking if own not in self._ids]
        return self.from_tokenizer(content, self.uses_jumanpp)

    @functools.cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer_json)
        except Exception as error:  # The library has no class of its own.
            raise UdopError(f"not a tokenizer: {error}") from error
        tokenizer.encode_special_tokens = True
        return tokenizer

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    @functools.cached_property
    def tokens(self) -> tuple[str, ...]:
        return tuple(sorted(self._ids, key=self._ids.__getitem__))

    def __len__(self) -> int:
        return len(self._ids)

    def special(self, role: str) -> int:
        """The id of the start, separator, padding, mask or unknown token."""
        for spelling in _SPECIAL[role]:
            if spelling in self._ids:
                return self._ids[spelling]
        raise UdopError(f"the vocabulary has neither {' nor '.join(_SPECIAL[role])}")

    @functools.cached_property
    def unknown(self) -> int:
        return self.special("unknown")

    @functools.cached_property
    def controls(self) -> frozenset[int]:
        spellings = (own for role, names in _SPECIAL.items() if role != "unknown" for own in names)
        return frozenset(self._ids[own] for own in spellings if own in self._ids)

    def _encoded(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """A Unigram model would take a page's `</s>` for that token, so that is spelt out."""
        found = self._tokenizer.encode(
            text.encode(errors="replace").decode(), add_special_tokens=False
        )
        if self.controls.isdisjoint(found.ids):
            return found.ids, found.offsets
        return self._in_parts([(place, place + 1, own) for place, own in enumerate(text)])

    def _in_parts(
        self, parts: list[tuple[int, int, str]]
    ) -> tuple[list[int], list[tuple[int, int]]]:
        pieces = [
            (own, (start, end)) for start, end, text in parts for own in self._encoded(text)[0]
        ]
        return [own for own, _ in pieces], [span for _, span in pieces]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        return self._in_parts(jumanpp.words(text)) if self.uses_jumanpp else self._encoded(text)

    def encode(self, text: str) -> list[int]:
        return self.encode_with_offsets(text)[0]

    @functools.cached_property
    def _encode_word(self) -> Any:
        return functools.lru_cache(2**16)(lambda word: tuple(self._encoded(word)[0]))

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        return [list(self._encode_word(word)) or [self.unknown] for word in words]

    def cannot_spell(self, words: Sequence[str]) -> list[str]:
        return [word for word in words if self.unknown in self._encode_word(word)]

    def decode(self, ids: Iterable[int]) -> str:
        return str(self._tokenizer.decode(list(map(int, ids)), skip_special_tokens=False)).strip()


AnyVocabulary = Vocabulary | EncoderVocabulary
