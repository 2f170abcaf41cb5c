"""A user's folder of documents, with its label file: what there is, and which split each is in."""

import collections
import dataclasses
import hashlib
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from udop_jax.datasets import coco
from udop_jax.datasets.corpus import Corpus, Unread, read_file
from udop_jax.documents import ocr
from udop_jax.errors import UdopError
from udop_jax.fields.labelling import Entry, LabelFile, read_labels
from udop_jax.fields.text import folded

# Pillow opens no HEIC, so such a photo is named as unreadable, rather than passed over.
PAGE_SUFFIXES = ".pdf .png .jpg .jpeg .jfif .jp2 .tif .tiff .bmp .gif .webp .avif .heic".split()
VALIDATION_SHARE = 0.1

_HASHED_AT_ONCE = 256
_NAMES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Source:
    """`name` is the path within the folder. A document without an `entry` has no labels."""

    path: Path
    name: str
    entry: Entry | None = None
    split: str = "train"


def own_corpus(
    folder: Path, label_file: Path | None, types: Sequence[str] = (), locale: str | None = None
) -> Corpus:
    """`types` and `locale` are those of `read_labels`."""
    labels = LabelFile((), {})
    if label_file:
        is_coco = coco.is_coco(label_file)
        labels = coco.read(label_file) if is_coco else read_labels(label_file, types, locale)
    own_name = label_file and label_file.name
    files = [file for file in documents_in(folder) if file.name != own_name]
    _check_ocr_names(files)
    sources, missing = labelled(folder, files, labels.entries)
    if not sources:
        raise UdopError(f"{folder}: no documents found; expected PDFs, images or OCR files")
    if label_file and len(missing) == len(labels.entries):
        raise UdopError(f"{label_file}: none of its files, such as '{missing[0]}', is in {folder}")
    notes = []
    unlabelled = [s for s in sources if not s.entry and s.path.suffix.lower() in PAGE_SUFFIXES]
    if label_file and unlabelled:
        notes.append(f"{len(unlabelled)} files have no labels, and serve for pretraining only.")
    if missing:
        shown = ", ".join(missing[:_NAMES_SHOWN]) + ", ..." * (len(missing) > _NAMES_SHOWN)
        notes.append(f"*** {len(missing)} ROWS OF LABELS HAVE NO FILE: {shown} ***")
    unread = [
        Unread(own.split, own.name, read_file, (own.path, own.entry)) for own in split(sources)
    ]
    return Corpus(unread, labels.fields, skips_bad_files=True, notes=notes)


def documents_in(folder: Path) -> list[Path]:
    """PDFs and images at any depth, and files that may be OCR and belong to neither."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link has led back.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        pages = [file for file in files if file.suffix.lower() in PAGE_SUFFIXES]
        beside = {
            own + suffix
            for page in pages
            for own in (page.name, page.stem)
            for suffix in ocr.SUFFIXES
        }
        others = (file for file in files if file.suffix.lower() in ocr.SUFFIXES)
        found += pages + [own for own in others if own.stem + own.suffix.lower() not in beside]
    return sorted(found)


def _check_ocr_names(files: Iterable[Path]) -> None:
    """`a.json` cannot be the OCR of both `a.png` and `a.jpg`."""
    by_stem = collections.defaultdict(list)
    for file in files:
        by_stem[file.with_suffix("")].append(file)
    for alike in (own for own in by_stem.values() if len(own) > 1):
        claims: dict[Path, Path] = {}
        for page in (own for own in alike if own.suffix.lower() in PAGE_SUFFIXES):
            words = next(ocr.beside(page), None)
            if words and claims.setdefault(words, page) != page:
                raise UdopError(
                    f"{words}: may be the OCR of {claims[words].name} or of {page.name}; "
                    f"give it its page's whole name, as in {page.name}{words.suffix}"
                )


def labelled(
    folder: Path, files: Iterable[Path], entries: Mapping[str, Entry]
) -> tuple[list[Source], list[str]]:
    """A row names its file by its path, its name, or either without the suffix, in any case.

    Also returns the names of rows that have no file.
    """
    names = {file.relative_to(folder).as_posix(): file for file in files}
    by_path, by_name = collections.defaultdict(set), collections.defaultdict(set)
    for name in names:
        for own in (PurePosixPath(name), PurePosixPath(name).with_suffix("")):
            by_path[folded(str(own))].add(name)
            by_name[folded(own.name)].add(name)
    folders = {folded(str(own)) for name in names for own in PurePosixPath(name).parents}
    matched: dict[str, Entry] = {}
    missing = []
    for written, entry in entries.items():
        parts = PurePosixPath(written.replace("\\", "/")).parts
        whole = by_path.get(folded(_within(parts, folders)))
        found = [written] if written in names else sorted(whole or by_name[folded(written)])
        if len(found) > 1:
            raise UdopError(f"the labels' file '{written}' may be {found[0]} or {found[1]}")
        if not found:
            missing.append(written)
        elif matched.setdefault(found[0], entry) != entry:
            raise UdopError(f"the labels name {found[0]} in two ways, with different labels")
    return [Source(file, name, matched.get(name)) for name, file in names.items()], missing


def _within(parts: Sequence[str], folders: Container[str]) -> str:
    """A longer path, as from another machine, from where it names one of the `folders`.

    So `C:/scans/2024/1.pdf` is not `1.pdf` where there is a folder `2024`.
    """
    if parts and folded(parts[0]) in folders:
        return "/".join(parts)
    tails = (PurePosixPath(*parts[start:]) for start in range(len(parts)))
    return next((str(own) for own in tails if folded(str(own.parent)) in folders), "")


def split(sources: list[Source]) -> list[Source]:
    """By a hash of the group or the content, so that adding files moves no others.

    Files that are identical, or share a group, stay together. A `split` cell decides for them all.
    """
    keys = _connected(sources)
    chosen: dict[str, Source] = {}
    for source, key in zip(sources, keys, strict=True):
        if source.entry and source.entry.split:
            first = chosen.setdefault(key, dataclasses.replace(source, split=source.entry.split))
            if first.split != source.entry.split:
                raise UdopError(
                    f"{first.name} and {source.name} are identical or of one group, "
                    f"but one is in {first.split} and the other in {source.entry.split}"
                )
    if chosen:
        splits = {key: source.split for key, source in chosen.items()}
    else:
        splits = {key: "validation" for key in keys if int(key, 16) < VALIDATION_SHARE * 16**64}
        scored = {key for source, key in zip(sources, keys, strict=True) if source.entry} or set(
            keys
        )
        if len(scored) > 1 and not scored & set(splits):
            splits[min(scored)] = "validation"
        if scored <= set(splits) and scored:
            del splits[max(scored)]
    return [
        dataclasses.replace(source, split=splits.get(key, "train"))
        for source, key in zip(sources, keys, strict=True)
    ]


def _connected(sources: list[Source]) -> list[str]:
    """For each source, one hash for all that content and groups link it to."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while key in leaders:
            key = leaders[key]
        return key

    with ThreadPoolExecutor() as pool:
        contents = list(pool.map(_digest, sources, buffersize=_HASHED_AT_ONCE))
    for source, content in zip(sources, contents, strict=True):
        if source.entry and source.entry.group:
            group = leader(hashlib.sha256(folded(source.entry.group).encode()).hexdigest())
            if (own := leader(content)) != group:
                leaders[own] = group
    return list(map(leader, contents))


def _digest(source: Source) -> str:
    try:
        with source.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # Reading it will say why.
        return hashlib.sha256(os.fsencode(source.name)).hexdigest()
