"""Datasets in the layouts in which their makers publish them."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from udop_jax.datasets import cdip, coco, docbank, docvqa, due, forms, visualmrc, websrc
from udop_jax.datasets.corpus import Corpus
from udop_jax.documents.labels import Labels
from udop_jax.errors import UdopError, unknown


class Format(NamedTuple):
    """`families` end the names of its supervised Tasks, the benchmark's own first."""

    title: str
    list_documents: Callable[[Path], Corpus]
    families: tuple[str, ...]
    layout: str
    home: str


def _due(title: str, labels_of: Callable[[due.Annotations], Labels], family: str) -> Format:
    layout = "{train,dev,test}/document.jsonl and documents_content.jsonl, and any PDFs"
    reader = functools.partial(due.due, labels_of)
    return Format(title, reader, (family,), layout, "https://duebenchmark.com/data")


_TAGGED = ("tagging", "tagging_annotation_order", "text_lookup")

FORMATS = {
    "funsd": Format(
        "FUNSD",
        forms.funsd_forms,
        _TAGGED,
        "{training,testing}_data/annotations/X.json and images/X.png",
        "https://guillaumejaume.github.io/FUNSD",
    ),
    "cord": Format(
        "CORD",
        forms.cord_receipts,
        _TAGGED,
        "{train,dev,test}/json/X.json, and any image/X.png",
        "https://github.com/clovaai/cord",
    ),
    "xfund": Format(
        "XFUND",
        forms.xfund,
        _TAGGED,
        "LANGUAGE.{train,val}.json, and any LANGUAGE.{train,val}/X.jpg",
        "https://github.com/doc-analysis/XFUND",
    ),
    "iit_cdip": Format(
        "IIT-CDIP", cdip.iit_cdip, (), "X.tif at any depth", "https://data.nist.gov/od/id/mds2-2531"
    ),
    "rvl_cdip": Format(
        "RVL-CDIP",
        cdip.rvl_cdip,
        ("classification",),
        "labels/{train,val,test}.txt and images/",
        "https://adamharley.com/rvl-cdip",
    ),
    "publaynet": Format(
        "PubLayNet",
        coco.publaynet,
        ("layout_analysis",),
        "{train,val}.json and {train,val}/X.jpg",
        "https://github.com/ibm-aur-nlp/PubLayNet",
    ),
    "docbank": Format(
        "DocBank",
        docbank.docbank,
        ("text_lookup", "tagging", "tagging_annotation_order"),
        "DocBank_500K_txt/, DocBank_500K_ori_img/ and 500K_{train,dev,test}.txt",
        "https://github.com/doc-analysis/DocBank",
    ),
    "websrc": Format(
        "WebSRC",
        websrc.websrc,
        ("questions",),
        "dataset_split.json, and DOMAIN/SITE/dataset.csv and processed_data/",
        "https://x-lance.github.io/WebSRC",
    ),
    "visualmrc": Format(
        "VisualMRC",
        visualmrc.visualmrc,
        ("questions",),
        "data/{train,val,test}.jsonl and the images that they name",
        "https://github.com/nttmdlab-nlp/VisualMRC",
    ),
    "docvqa": Format(
        "DocVQA",
        docvqa.docvqa,
        ("questions",),
        "{train,val,test}/SPLIT_v1.0.json, documents/ and any ocr_results/",
        "https://www.docvqa.org",
    ),
    "due_docvqa": _due("DocVQA", due.questions, "questions"),
    "infographicsvqa": _due("InfographicsVQA", due.questions, "questions"),
    "kleister_charity": _due("Kleister Charity", due.key_values, "key_values"),
    "pwc": _due("PWC", due.key_values, "key_values"),
    "deepform": _due("DeepForm", due.key_values, "key_values"),
    "wikitablequestions": _due("WikiTableQuestions", due.list_questions, "questions"),
    "tabfact": _due("TabFact", due.claims, "inference"),
}

_MARKS = {"funsd": b'"form"', "cord": b'"valid_line"'}  # A key that each of their files has.


def where_to_get(name: str) -> str:
    return (
        f"download {FORMATS[name].title} from {FORMATS[name].home}; expected {FORMATS[name].layout}"
    )


def downloaded(source: Path, name: str) -> Corpus:
    key = name.lower().replace("-", "_")
    key = {"wtq": "wikitablequestions", "klc": "kleister_charity"}.get(key, key)
    if key not in FORMATS:
        raise unknown("format", name, FORMATS)
    if not source.is_dir():
        raise UdopError(f"{source}: no such folder; {where_to_get(key)}")
    corpus = FORMATS[key].list_documents(source)
    if not corpus.documents:
        raise UdopError(f"{source}: no documents found; {where_to_get(key)}")
    return dataclasses.replace(corpus, title=FORMATS[key].title)


def recognised(source: Path, name: str) -> Corpus | None:
    """If the folder holds FUNSD or CORD, or the format that the dataset is named after."""
    for key in dict.fromkeys([*_MARKS, *[name] * (name in FORMATS)]):
        corpus = FORMATS[key].list_documents(source)
        first = corpus.documents[:1]
        if first and (key not in _MARKS or _MARKS[key] in first[0].arguments[-1].read_bytes()):
            return dataclasses.replace(corpus, title=FORMATS[key].title)
    return None
