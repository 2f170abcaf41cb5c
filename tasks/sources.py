"""SeqIO sources of stored documents: a prepared TFDS dataset, or pages drawn on demand."""

import abc
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

from udop_jax.documents import synthetic
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError, reading, unknown
from udop_jax.fields.field import Field
from udop_jax.folders import location
from udop_jax.tasks import records
from udop_jax.tensorflow_bridge import call_numpy, plain_errors

DESCRIPTION = "udop.json"
SYNTHETIC, SYNTHETIC_SLIPS = "synthetic", "synthetic_slips"
DRAWN = {SYNTHETIC: synthetic.page, SYNTHETIC_SLIPS: synthetic.slip}


def data_dir() -> Path:
    """SeqIO's override, which `--tfds_data_dir` sets, or else TFDS's default."""
    chosen = seqio.utils.LazyTfdsLoader(f"any:{records.VERSION}").data_dir
    return location(chosen or tfds.core.constants.get_default_data_dir())


def dataset_folder(name: str) -> Path:
    return data_dir() / name / records.VERSION


def prepared_names() -> list[str]:
    names = [path.name for path in data_dir().iterdir()] if data_dir().is_dir() else []
    return sorted(n for n in names if n[0] != "." and (dataset_folder(n) / DESCRIPTION).exists())


class DocumentSource(seqio.DataSource):
    """Yields records with the features of `records.FEATURES`."""

    @property
    @abc.abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The entity labels that occur."""

    @property
    @abc.abstractmethod
    def splits_with_images(self) -> Sequence[str]: ...

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Differs between datasets whose documents differ."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return ()

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def documents(self, split: str) -> Iterator[Document]:
        with plain_errors():
            for record in self.get_dataset(split, shuffle=False).as_numpy_iterator():
                yield records.from_record(record)


class PreparedSource(DocumentSource):
    """Opens its folder directly: a look-up by name could find one of TFDS's own datasets."""

    def __init__(self, name: str) -> None:
        super().__init__(splits=())
        self._name = name

    @property
    def _folder(self) -> Path:
        if not (dataset_folder(self._name) / DESCRIPTION).exists():
            raise UdopError(
                f"{data_dir()}: has no dataset '{self._name}'; "
                f"run `udop prepare FOLDER --name {self._name}`, or give --tfds_data_dir"
            )
        return dataset_folder(self._name)

    def _described(self, key: str) -> Any:
        file = self._folder / DESCRIPTION
        with reading(file, "a prepared dataset's description"):
            return ({"fields": []} | json.loads(file.read_bytes()))[key]

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(Field(**own) for own in self._described("fields"))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._described("labels"))

    @property
    def splits_with_images(self) -> Sequence[str]:
        return _Splits(self._described("splits_with_images"))

    @property
    def fingerprint(self) -> str:
        return str(self._described("fingerprint"))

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
        config = tfds.ReadConfig(shuffle_seed=seed, skip_prefetch=True, try_autocache=False)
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

    def __init__(self, name: str) -> None:
        super().__init__(splits=(), performs_internal_shuffling=True)
        self._name = name
        self._draw: Callable[[int], Document] = DRAWN[name]

    @property
    def labels(self) -> tuple[str, ...]:
        return synthetic.LABELS if self._name == SYNTHETIC else ()

    @property
    def splits_with_images(self) -> Sequence[str]:
        return self.splits

    @property
    def fingerprint(self) -> str:
        return self._name

    @property
    def splits(self) -> Sequence[str]:
        return _Splits(synthetic.SEEDS)

    def _seeds(self, split: str) -> range:
        if split not in self.splits:
            raise unknown(f"split of {self._name}:", split, self.splits)
        parts = re.fullmatch(r"(\w+)(?:\[(\d*):(\d*)\])?", split)
        if not parts:
            raise UdopError(f"'{split}' is not a slice of {self._name}, such as 'train[:20]'")
        start, stop = (int(end) if end else None for end in (parts[2], parts[3]))
        if not (seeds := synthetic.SEEDS[parts[1]][start:stop]):
            raise UdopError(f"the split '{split}' of {self._name} has no documents")
        return seeds

    def num_input_examples(self, split: str) -> int:
        return len(self._seeds(split))

    def list_shards(self, split: str) -> Sequence[str]:
        return [str(self._seeds(split))]

    def documents(self, split: str) -> Iterator[Document]:
        return map(self._draw, self._seeds(split))

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        seeds = self._seeds(split)
        if shard_info:
            seeds = seeds[shard_info.index :: shard_info.num_shards]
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
