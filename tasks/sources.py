"""SeqIO sources of stored documents: a prepared TFDS dataset, or pages drawn on demand."""

import abc
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

from udop_jax.datasets.formats import FORMATS, where_to_get
from udop_jax.documents import synthetic
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError, unknown
from udop_jax.fields.field import Field
from udop_jax.folders import location
from udop_jax.tasks import records
from udop_jax.tasks.description import FILE, Description
from udop_jax.tensorflow_bridge import call_numpy, numpy_iterator, plain_errors, tfds_data_dir

SYNTHETIC, SYNTHETIC_SLIPS = "synthetic", "synthetic_slips"
DRAWN = {SYNTHETIC: synthetic.page, SYNTHETIC_SLIPS: synthetic.slip}


def data_dir() -> Path:
    return location(tfds_data_dir() or tfds.core.constants.get_default_data_dir())


def dataset_folder(name: str) -> Path:
    return data_dir() / name / records.VERSION


def prepared_names() -> list[str]:
    names = [path.name for path in data_dir().iterdir()] if data_dir().is_dir() else []
    return sorted(n for n in names if n[0] != "." and (dataset_folder(n) / FILE).exists())


class DocumentSource(seqio.DataSource):
    """Yields records with the features of `records.FEATURES`."""

    vocabulary_sample = 20_000
    """The documents that a vocabulary is learnt from."""

    annotate: Callable[[Document], Document] = staticmethod(lambda document: document)
    """A run may set it, to add what it has worked out of each document."""

    @property
    @abc.abstractmethod
    def description(self) -> Description: ...

    @property
    def splits_with_images(self) -> Sequence[str]:
        return _Splits(self.description.splits_with_images)

    @property
    def fingerprint(self) -> str:
        return self.description.fingerprint

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def documents(self, split: str, shard: seqio.ShardInfo | None = None) -> Iterator[Document]:
        with plain_errors():
            for record in numpy_iterator(self.get_dataset(split, shuffle=False, shard_info=shard)):
                yield records.from_record(record)


class PreparedSource(DocumentSource):
    """Opens its folder directly: a look-up by name could find one of TFDS's own datasets."""

    def __init__(self, name: str) -> None:
        super().__init__(splits=())
        self._name = name

    @property
    def _folder(self) -> Path:
        if not (dataset_folder(self._name) / FILE).exists():
            name, is_known = self._name, self._name in FORMATS
            command = f"udop prepare FOLDER --name {name}" + f" --format {name}" * is_known
            raise UdopError(
                f"{data_dir()}: has no dataset '{name}'; run `{command}`, or give --tfds_data_dir"
                + (f". For that, {where_to_get(name)}" if is_known else "")
            )
        return dataset_folder(self._name)

    @property
    def description(self) -> Description:
        return Description.read(self._folder)

    @property
    def splits(self) -> Sequence[str]:
        return _Splits(tfds.builder_from_directory(self._folder).info.splits)

    def _builder(self, split: str) -> tfds.core.DatasetBuilder:
        builder = tfds.builder_from_directory(self._folder)
        if split not in _Splits(builder.info.splits):
            raise unknown(f"split of {self._name}:", split, builder.info.splits)
        try:
            is_empty = not builder.info.splits[split].num_examples
        except (ValueError, AssertionError) as error:
            raise UdopError(f"'{split}' is not a slice such as 'train[:90%]'") from error
        if is_empty:
            raise UdopError(f"the split '{split}' of {self._name} has no documents")
        return builder

    def num_input_examples(self, split: str) -> int:
        return int(self._builder(split).info.splits[split].num_examples)

    def list_shards(self, split: str) -> Sequence[str]:
        return [part.filename for part in self._builder(split).info.splits[split].file_instructions]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        config = tfds.ReadConfig(
            shuffle_seed=seed,
            skip_prefetch=True,
            try_autocache=False,
            # Reading is a small part of the work, and would take some thirty threads a Task.
            num_parallel_calls_for_decode=None,
            num_parallel_calls_for_interleave_files=None,
        )
        own = (
            tfds.even_splits(split, shard_info.num_shards)[shard_info.index]
            if shard_info
            else split
        )
        return self._builder(split).as_dataset(own, shuffle_files=shuffle, read_config=config)


class _Splits(tuple[str, ...]):
    """Also contains slices such as `train[:90%]`, for which a Mixture would skip the Task."""

    def __contains__(self, split: object) -> bool:
        return super().__contains__(str(split).partition("[")[0])


class SyntheticSource(DocumentSource):
    """No page is in two splits."""

    vocabulary_sample = 1000

    def __init__(self, name: str) -> None:
        super().__init__(splits=(), performs_internal_shuffling=True)
        self._name = name
        self._draw: Callable[[int], Document] = DRAWN[name]

    @property
    def description(self) -> Description:
        bare = Description(self._name, tuple(synthetic.SEEDS), "synthetic pages")
        if self._name != SYNTHETIC:
            return bare
        return dataclasses.replace(
            bare,
            labels=synthetic.LABELS,
            fields=tuple(Field(own, repeats=own in synthetic.REPEATED) for own in synthetic.KEYS),
            classes=tuple(sorted(synthetic.LAYOUTS)),
            regions=synthetic.REGIONS,
            has_questions=True,
            has_claims=True,
        )

    @property
    def splits(self) -> Sequence[str]:
        return _Splits(synthetic.SEEDS)

    def _seeds(self, split: str, shard: seqio.ShardInfo | None = None) -> range:
        if split not in self.splits:
            raise unknown(f"split of {self._name}:", split, self.splits)
        parts = re.fullmatch(r"(\w+)(?:\[(\d*):(\d*)\])?", split)
        if not parts:
            raise UdopError(f"'{split}' is not a slice of {self._name}, such as 'train[:20]'")
        start, stop = (int(end) if end else None for end in (parts[2], parts[3]))
        if not (seeds := synthetic.SEEDS[parts[1]][start:stop]):
            raise UdopError(f"the split '{split}' of {self._name} has no documents")
        return seeds[shard.index :: shard.num_shards] if shard else seeds

    def num_input_examples(self, split: str) -> int:
        return len(self._seeds(split))

    def list_shards(self, split: str) -> Sequence[str]:
        return [str(self._seeds(split))]

    def documents(self, split: str, shard: seqio.ShardInfo | None = None) -> Iterator[Document]:
        return map(self._draw, self._seeds(split, shard))

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        seeds = self._seeds(split, shard_info)
        # The pages are independent draws, so starting somewhere else is as good as a shuffle.
        start = (seed or 0) * 7919 if shuffle else 0
        spec = {
            name: tf.TensorSpec(info.shape, info.tf_dtype)
            for name, info in records.FEATURES.get_tensor_info().items()
        }

        def draw(number: int) -> dict[str, Any]:
            return records.to_record(self._draw(seeds[(start + number) % len(seeds)]), "BMP")

        return tf.data.Dataset.range(len(seeds)).map(lambda n: call_numpy(draw, n, spec))


def source_named(dataset: str) -> DocumentSource:
    return SyntheticSource(dataset) if dataset in DRAWN else PreparedSource(dataset)
