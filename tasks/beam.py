"""`prepare` as an Apache Beam pipeline: the same reader, on any runner's workers."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from udop_jax.datasets.census import Census
from udop_jax.datasets.corpus import Unread
from udop_jax.datasets.gathering import Reader
from udop_jax.errors import UdopError, first_line
from udop_jax.folders import location
from udop_jax.tasks import records

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
except ImportError as error:
    raise UdopError("Apache Beam is not installed; install udop-jax's extra 'beam'") from error

# Beam's default for a local run would download a program to do it.
_LOCAL = ["--runner=FnApiRunner", "--default_sdk_harness_log_level=WARNING"]
_FILES_IN_A_BUNDLE = 64


class Pipeline:
    """`options` are Beam's, such as `runner=DataflowRunner`, with or without their dashes."""

    def __init__(
        self, reader: Reader, by_split: Mapping[str, Sequence[Unread]], options: Sequence[str]
    ) -> None:
        self._reader, self._by_split = reader, by_split
        flags = (f"--{own.strip().lstrip('-')}" for own in options)
        others = (own for own in flags if not re.fullmatch("(?i)--runner=direct(runner)?", own))
        self.options = PipelineOptions([*_LOCAL, *others])

    def splits(self, work: Path) -> dict[str, Any]:
        return {
            split: _Read(self._reader, documents, str(work / f"{split}.json"))
            for split, documents in self._by_split.items()
        }

    def census(self, work: Path) -> Census:
        """Once the pipeline has run."""
        counts = (json.loads((work / f"{split}.json").read_bytes()) for split in self._by_split)
        return _added(Census({tuple(key): count for key, count in own}) for own in counts)

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """A worker's error comes back as text, with its traceback."""
        try:
            yield
        except (RuntimeError, ValueError) as error:
            text = re.sub(r" \[while running .*", "", str(error))
            if empty := re.search(r"examples is 0 for split (\w+)", text):
                raise UdopError(f"no document of the split {empty[1]} could be read") from error
            own = re.findall(rf"{UdopError.__name__}: (.*)", text)
            cause = own[-1] if own else first_line(text)
            is_own = own or isinstance(error, UdopError)
            raise UdopError(cause if is_own else f"Beam failed: {cause}") from error


class _Read(beam.PTransform):
    """Gives TFDS a split's records, and leaves their census in a file."""

    def __init__(self, reader: Reader, documents: Sequence[Unread], census_file: str) -> None:
        super().__init__()
        self._reader, self._census_file = reader, census_file
        numbered = list(enumerate(documents))
        starts = range(0, len(numbered), _FILES_IN_A_BUNDLE)
        self._bundles = [numbered[start : start + _FILES_IN_A_BUNDLE] for start in starts]

    def expand(self, pipeline: Any) -> Any:
        read = beam.FlatMap(_read, self._reader).with_outputs("census", main="records")
        outputs = pipeline | beam.Create(self._bundles) | read
        _ = outputs.census | beam.CombineGlobally(_added) | beam.Map(_write, self._census_file)
        return outputs.records


def _read(bundle: Sequence[tuple[int, Unread]], reader: Reader) -> Iterator[Any]:
    census = Census()
    for number, unread in bundle:
        document, own = reader(unread)
        census.update(own)
        if document:
            yield number, records.to_record(document)
    yield beam.pvalue.TaggedOutput("census", census)


def _added(parts: Iterable[Census]) -> Census:
    total = Census()
    for part in parts:
        total.update(part)
    return total


def _write(census: Census, file: str) -> None:
    location(file).write_text(json.dumps(list(census.items())))
