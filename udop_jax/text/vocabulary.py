"""UDOP's vocabulary: a SentencePiece model, followed by 1,201 sentinel and location tokens."""

import dataclasses
import functools
import io
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
import sentencepiece
from numpy.typing import ArrayLike
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from udop_jax.errors import UdopError, reading
from udop_jax.folders import location

PAD, EOS, UNKNOWN = 0, 1, 2
SENTINELS = 100
LOCATION_STEPS = 500
OTHER_TOKENS = 200

_Piece = ModelProto.SentencePiece
_FIRST_PIECES = (("<pad>", _Piece.CONTROL), ("</s>", _Piece.CONTROL), ("<unk>", _Piece.UNKNOWN))
_BLOCKS = {
    "<extra_id_{}>": SENTINELS,
    "<extra_l_id_{}>": SENTINELS,
    "</extra_l_id_{}>": SENTINELS,
    "<extra_t_id_{}>": SENTINELS,
    "</extra_t_id_{}>": SENTINELS,
    "<loc_{}>": LOCATION_STEPS + 1,
    "<other_{}>": OTHER_TOKENS,
}
ADDED_TOKENS = tuple(
    name.format(number) for name, count in _BLOCKS.items() for number in reversed(range(count))
)
"""In id order: like T5's sentinels, each block counts down."""

_ADDED_OFFSETS = {token: offset for offset, token in enumerate(ADDED_TOKENS)}
_TOKEN_LIKE = re.compile(r"(</?[a-z_]+\d+>)")
_PRINTABLE = "".join(map(chr, range(33, 127)))


def sentencepiece_proto(content: bytes) -> ModelProto:
    """Raises a RuntimeError unless SentencePiece can use it."""
    sentencepiece.SentencePieceProcessor().load_from_serialized_proto(content)
    return ModelProto.FromString(content)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Text to ids and back. Two vocabularies are equal when their SentencePiece files are."""

    sentencepiece_model: bytes = dataclasses.field(repr=False)
    unknown: ClassVar[int] = UNKNOWN
    file_name: ClassVar[str] = "spiece.model"

    @classmethod
    def from_proto(cls, model: ModelProto) -> Self:
        """Takes any SentencePiece model, renumbering it so that pad, EOS and unknown come first."""
        pieces = [_Piece(piece=piece, type=kind, score=0) for piece, kind in _FIRST_PIECES]
        reserved = {piece.piece for piece in pieces}
        pieces += [
            piece
            for piece in model.pieces
            if piece.type not in (_Piece.CONTROL, _Piece.UNKNOWN) and piece.piece not in reserved
        ]
        result = ModelProto(pieces=pieces, normalizer_spec=model.normalizer_spec)
        spec = result.trainer_spec
        spec.model_type = model.trainer_spec.model_type
        spec.byte_fallback = model.trainer_spec.byte_fallback
        spec.treat_whitespace_as_suffix = model.trainer_spec.treat_whitespace_as_suffix
        spec.pad_id, spec.eos_id, spec.unk_id, spec.bos_id = PAD, EOS, UNKNOWN, -1
        spec.unk_surface = "<unk>"
        return cls(result.SerializeToString())

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        with reading(path, "a SentencePiece model"):
            return cls.from_bytes(location(path).read_bytes())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.from_proto(sentencepiece_proto(content))

    def to_bytes(self) -> bytes:
        return self.sentencepiece_model

    @classmethod
    def blank(cls) -> Self:
        """For a model that reads no text."""
        return cls.from_proto(ModelProto(pieces=[_Piece(piece="▁", score=0)]))

    @classmethod
    def train(cls, texts: Iterable[str], pieces: int) -> Self:
        """Learns at most this many pieces from the texts. Printable ASCII is always covered."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=itertools.chain(_PRINTABLE, texts),
                model_writer=model,
                vocab_size=pieces,
                hard_vocab_limit=False,
                character_coverage=1.0,
                max_sentence_length=2**20,
                num_threads=1,  # The result depends on the number of threads.
                minloglevel=2,
            )
        except RuntimeError as error:
            raise UdopError(f"cannot train a vocabulary of {pieces} pieces: {error}") from error
        return cls.from_proto(ModelProto.FromString(model.getvalue()))

    def extended(self, texts: Iterable[str]) -> Self:
        """With a piece for each character of the texts that it lacks, after its own pieces."""
        normalised = map(self._processor.normalize, texts)
        lacking = set(itertools.chain.from_iterable(normalised)) - set(self.tokens)
        model = ModelProto.FromString(self.sentencepiece_model)
        rarest = min(piece.score for piece in model.pieces)
        model.pieces.extend(_Piece(piece=own, score=rarest) for own in sorted(lacking - {"\0"}))
        return self.from_proto(model)

    @functools.cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.sentencepiece_model)

    @functools.cached_property
    def piece_count(self) -> int:
        """How many ids come before the added tokens."""
        return int(self._processor.get_piece_size())

    @functools.cached_property
    def tokens(self) -> tuple[str, ...]:
        """Every token's spelling, by id."""
        return (*self._processor.id_to_piece(list(range(self.piece_count))), *ADDED_TOKENS)

    def __len__(self) -> int:
        return self.piece_count + len(ADDED_TOKENS)

    def added(self, token: str) -> int:
        """The id of an added token, such as `<extra_id_0>` or `<other_3>`."""
        return self.piece_count + _ADDED_OFFSETS[token]

    def locations(self, box: ArrayLike) -> list[int]:
        """The four location tokens of a box on the scale of 0 to 1."""
        steps = np.rint(np.clip(np.asarray(box, np.float64), 0, 1) * LOCATION_STEPS).astype(int)
        return [self.added("<loc_0>") - step for step in steps.tolist()]

    def coordinate(self, token: int) -> float | None:
        """What a location token stands for, from 0 to 1; None for any other token."""
        step = self.added("<loc_0>") - token
        return step / LOCATION_STEPS if 0 <= step <= LOCATION_STEPS else None

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each word's pieces, at least one. A page's `<loc_1>` or `</s>` stays plain text."""
        return [self._encode_plain(word) or [UNKNOWN] for word in words]

    def cannot_spell(self, words: Sequence[str]) -> list[str]:
        """Those of the words that have a character which it lacks."""
        return [word for word in words if UNKNOWN in self._encode_plain(word)]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Plain text's pieces, and the characters at which each starts and ends."""
        found = self._processor.encode_as_offset_mapping(text.encode(errors="replace").decode())
        return list(found["ids"]), list(found["offsets"])

    def encode(self, text: str) -> list[int]:
        """A prompt or target, in which added tokens may be spelt out. Adds no EOS."""
        if not isinstance(text, str):
            raise UdopError(f"a prompt or target must be a string, not {type(text).__name__}")
        ids: list[int] = []
        for is_added, run in itertools.groupby(
            _TOKEN_LIKE.split(text), _ADDED_OFFSETS.__contains__
        ):
            parts = list(run)
            ids += map(self.added, parts) if is_added else self._encode_plain("".join(parts))
        return ids

    def _encode_plain(self, text: str) -> list[int]:
        # JSON can hold half a surrogate pair, which SentencePiece cannot take as a string.
        return list(self._processor.encode(text.encode(errors="replace")))

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the first EOS, with added tokens spelt out."""
        text = ""
        before_eos = itertools.takewhile(EOS.__ne__, map(int, ids))
        for is_added, group in itertools.groupby(before_eos, self.piece_count.__le__):
            run = list(group)
            if is_added:
                text += "".join(self.tokens[token] for token in run)
            else:
                text += " " * self.tokens[run[0]].startswith("▁") + self._processor.decode(run)
        return text.strip()
