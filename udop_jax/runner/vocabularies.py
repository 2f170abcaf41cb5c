"""The vocabulary that a run starts with: a model's, a file's, or one made for the run's corpus."""

import itertools
import logging
from collections.abc import Iterator

from udop_jax.checkpoints.model import Manifest
from udop_jax.documents.document import Document
from udop_jax.errors import UdopError
from udop_jax.models.architectures import TextArchitecture
from udop_jax.runner import registry
from udop_jax.runner.jobs import InspectJob, TrainJob
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.hugging_face import load_encoder_vocabulary, load_vocabulary
from udop_jax.text.pieces import page_text
from udop_jax.text.vocabulary import Vocabulary

TRAINED, EXTENDED = "trained", "extended"

_CHECKED_DOCUMENTS = 50
_REFUSED_ABOVE, _WARNED_ABOVE = 0.5, 0.05
_PROMPT_REPEATS = 100
_ADVICE = (
    f"give --gin.VOCABULARY={EXTENDED} to add its characters, "
    f"or --gin.VOCABULARY={TRAINED} to learn a new one"
)

_log = logging.getLogger(__name__)


def given_vocabulary(source: str, manifest: Manifest) -> AnyVocabulary:
    """From a file or a model, as this kind of model takes it."""
    is_udops = manifest.vocabulary_type is Vocabulary
    return load_vocabulary(source) if is_udops else load_encoder_vocabulary(source)


def starting_vocabulary(
    job: TrainJob | InspectJob, manifest: Manifest, inherited: AnyVocabulary | None
) -> AnyVocabulary:
    """`inherited` is that of the model that the run starts from."""
    if not isinstance(manifest.architecture, TextArchitecture):
        return Vocabulary.blank()
    if job.vocabulary == EXTENDED:
        if inherited is None:
            raise UdopError(f"VOCABULARY = '{EXTENDED}' needs an INITIAL_CHECKPOINT_PATH")
        vocabulary = inherited.extended(_texts(job))
        _log.info("Added %d characters to the vocabulary.", len(vocabulary) - len(inherited))
        return vocabulary
    if job.vocabulary and job.vocabulary != TRAINED:
        return given_vocabulary(job.vocabulary, manifest)
    if inherited and not job.vocabulary:
        return inherited
    vocabulary = manifest.vocabulary_type.train(_texts(job), job.vocabulary_pieces)
    _log.info("Trained a vocabulary of %d tokens.", len(vocabulary))
    return vocabulary


def check_spelling(job: TrainJob, vocabulary: AnyVocabulary) -> None:
    """Counts words, not pieces, since a run of unknown characters is only one piece."""
    for task in registry.one_for_each_dataset(job.task, job.split):
        documents = itertools.islice(task.documents(job.split), _CHECKED_DOCUMENTS)
        words = [w for own in documents for page in own.pages for w in page.words if w.strip()]
        lacking = vocabulary.cannot_spell(words)
        share = len(lacking) / max(len(words), 1)
        if share > _WARNED_ABOVE:
            message = (
                f"the vocabulary cannot spell {share:.0%} of the words of {task.name}, "
                f"such as {lacking[0][:20]!r}; {_ADVICE}"
            )
            if share > _REFUSED_ABOVE:
                raise UdopError(message)
            _log.warning("Warning: %s.", message)


def _texts(job: TrainJob | InspectJob) -> list[str]:
    """The first documents of each dataset, and what the Tasks say beside them."""
    tasks = registry.one_for_each_dataset(job.task, job.split)
    if not tasks:
        raise UdopError(f"{job.task} has no documents to learn a vocabulary from; set VOCABULARY")
    texts = dict.fromkeys(
        text.encode(errors="replace").decode()
        for task in tasks
        for document in itertools.islice(task.documents(job.split), task.source.vocabulary_sample)
        for text in _texts_of(document)
    )
    records = registry.records(job.task).values()
    said = [text for own in records for text in (own.prompt, *own.tokens_mean)]
    return [*texts, *said * _PROMPT_REPEATS]


def _texts_of(document: Document) -> Iterator[str]:
    yield from map(page_text, document.pages)
    yield from (
        text for own in document.labels.queries for text in (own.question, *(own.answers or ()))
    )
    yield from itertools.chain(*document.labels.fields.values())
    yield from (v for own in document.labels.records.values() for row in own for v in row.values())
    yield from (claim.text for claim in document.labels.claims)
