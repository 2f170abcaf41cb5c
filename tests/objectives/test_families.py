"""A model that says each true target must get a perfect score."""

import csv
import dataclasses
import json

import numpy as np
import pytest

from tests import downloads
from tests.support import grid_page, read_all
from udop_jax import Document, Page
from udop_jax.datasets.census import Census
from udop_jax.datasets.formats import FORMATS, downloaded
from udop_jax.documents import synthetic
from udop_jax.documents.labels import Labels, Query, Region
from udop_jax.fields.field import Field
from udop_jax.objectives import Lengths
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.key_values import KeyValues
from udop_jax.objectives.layout_analysis import LayoutAnalysis
from udop_jax.objectives.question import FREE, Decoded
from udop_jax.tasks.description import Description
from udop_jax.tasks.sources import source_named
from udop_jax.tasks.standard import FAMILIES
from udop_jax.text.hugging_face import load_vocabulary
from udop_jax.text.pieces import page_text
from udop_jax.text.vocabulary import EOS

RNG = np.random.default_rng(0)
FIVE = "classification layout_analysis key_values text_lookup questions inference".split()


def answered(objective, document, vocabulary, lengths):
    objective = dataclasses.replace(objective, empty_windows=None)
    taught = {
        (own.subject, own.page, own.words): own
        for own in objective(document, vocabulary, lengths, RNG)
    }
    results = []
    for query in objective.queries(document, vocabulary, lengths):
        own = taught.get((query.subject, query.page, query.words))
        assert own is None or (own.inputs.tolist(), own.boxes.tolist()) == (
            query.inputs.tolist(),
            query.boxes.tolist(),
        )
        tokens = own.targets if own else np.array([EOS])
        assert len(tokens) <= len(query.targets)
        results.append((query, Decoded(tokens, np.full(len(tokens), -0.01))))
    return objective.answer(document, vocabulary, results)


def scores(family, description, documents, vocabulary, lengths):
    objective = FAMILIES[family].objective(description, "on these.")
    pairs = [objective.compare(d, answered(objective, d, vocabulary, lengths)) for d in documents]
    return FAMILIES[family].metric(*zip(*pairs, strict=True))


def download_scores(folder, name, t5, family=None, change=lambda document: document):
    documents, fields = list(map(change, read_all(folder, name))), downloaded(folder, name).fields
    census = Census()
    for document in documents:
        census.update(Census.of(document, "train", fields))
    texts = [page_text(page) for own in documents for page in own.pages]
    texts += [a for own in documents for q in own.labels.queries for a in q.answers or ()]
    texts += [v for own in documents for values in own.labels.fields.values() for v in values]
    vocabulary, family = load_vocabulary(t5).extended(texts), family or FORMATS[name].families[0]
    return scores(family, Description.of(census, fields), documents, vocabulary, Lengths(384, 256))


def on_the_grid(document):
    """Location tokens have 500 steps, which is too coarse for the strictest overlaps."""
    size = np.tile(document.pages[0].size, 2)
    regions = tuple(
        dataclasses.replace(own, box=tuple(np.rint(own.box / size * 500) / 500 * size))
        for own in document.labels.regions
    )
    return dataclasses.replace(document, labels=Labels(regions=regions))


@pytest.mark.parametrize("family", FIVE)
def test_on_synthetic_pages_in_many_windows(family, vocabulary):
    documents = list(map(synthetic.page, range(10)))
    documents = list(map(on_the_grid, documents)) if family == "layout_analysis" else documents
    description = source_named("synthetic").description
    found = scores(family, description, documents, vocabulary, Lengths(128, 128))
    assert found == pytest.approx(dict.fromkeys(found, 1)) and found


@pytest.mark.parametrize(
    ("folder", "name", "family"),
    [
        ("samples/rvl_cdip", "rvl_cdip", None),
        ("samples/docbank", "docbank", None),
        ("samples/docvqa", "docvqa", None),
        ("samples/websrc", "websrc", None),
        ("samples/due/docvqa", "due_docvqa", None),
        ("samples/due/axcell", "pwc", None),
        ("samples/xfund", "xfund", "text_lookup"),
    ],
)
def test_on_real_samples(real_data, t5, folder, name, family):
    found = download_scores(real_data / folder, name, t5, family)
    assert found == pytest.approx(dict.fromkeys(found, 1)) and found


def test_on_publaynet_but_for_the_rounding_of_locations(real_data, t5):
    folder = real_data / "samples/publaynet"
    assert download_scores(folder, "publaynet", t5, change=on_the_grid)["map"] == pytest.approx(1)
    unrounded = download_scores(folder, "publaynet", t5)
    assert unrounded["map50"] == pytest.approx(1) and unrounded["map"] > 0.9


def table_page(rows):
    words = [word for row in rows for cell in row for word in cell.split()]
    return Page.from_words(words, grid_page(len(words)).pages[0].boxes, size=(1000, 1000))


def test_on_wikitablequestions_real_tables(real_data, t5, tmp_path):
    source, documents = real_data / "samples/wtq", []
    for row in (source / "data/pristine-unseen-tables.tsv").read_text().splitlines()[1:]:
        name, question, table, answer = row.split("\t")
        if (source / table).exists():
            page = table_page(csv.reader((source / table).read_text().splitlines()))
            documents.append((name, [page], [downloads.annotation(question, *answer.split("|"))]))
    downloads.write_due(tmp_path / "dev", documents)
    assert download_scores(tmp_path, "wikitablequestions", t5)["denotation"] == 1 < len(documents)


def test_on_tabfacts_real_statements(real_data, t5, tmp_path):
    source, documents = real_data / "samples/tabfact", []
    examples = json.loads((source / "tokenized_data/val_examples.json").read_bytes())
    for name, (statements, labels, _) in examples.items():
        lines = (source / "data/all_csv" / name).read_text().splitlines()
        claims = list(map(downloads.annotation, statements, map(str, labels)))
        documents.append((name, [table_page(line.split("#") for line in lines)], claims))
    downloads.write_due(tmp_path / "dev", documents)
    assert download_scores(tmp_path, "tabfact", t5) == {"accuracy": 1}


def test_on_kleister_charitys_real_labels(real_data, t5, tmp_path):
    """The sample has no pages, so each value is put on one of its own."""
    rows = (real_data / "samples/kleister_charity/dev-0/expected.tsv").read_text().splitlines()
    documents = []
    for number, row in enumerate(rows[:30]):
        pairs = [(key, text.replace("_", " ")) for key, text in (p.split("=") for p in row.split())]
        pages = [table_page([[text.title()]]) for _, text in pairs]
        documents.append((str(number), pages, [downloads.annotation(*pair) for pair in pairs]))
    downloads.write_due(tmp_path / "dev", documents)
    assert download_scores(tmp_path, "kleister_charity", t5) == {"f1": 1}


def long_document():
    pages = [synthetic.slip(seed).pages[0] for seed in range(40)]
    pages[33] = Page.from_words(
        ["Due", "1", "May", "2021"], pages[0].boxes[:4], image=pages[33].image
    )
    return Document(tuple(pages), labels=Labels(fields={"due": ("2021-05-01",)}))


def test_each_window_of_a_long_document_has_its_own_pages_image_and_few_are_empty(vocabulary):
    document, objective = long_document(), KeyValues(fields=(Field("due", "date"),))
    examples = list(objective(document, vocabulary, Lengths(), RNG))
    assert [own.page for own in examples if len(own.targets) > 1] == [33] and len(examples) == 5
    queries = objective.queries(document, vocabulary, Lengths())
    assert len(queries) == 40
    assert all(own.image is document.pages[own.page].image for own in examples + queries)
    ((found,),) = answered(objective, document, vocabulary, Lengths())
    assert (found.text, found.value, found.page) == ("1 May 2021", "2021-05-01", 34)


def test_an_answer_that_is_not_printed_is_taught_and_has_no_box(vocabulary):
    document = Document(grid_page(5).pages, labels=Labels(queries=(Query("How many?", ("five",)),)))
    (found,) = answered(Answering(), document, vocabulary, Lengths())
    assert (found.text, found.box) == ("five", None)


def test_a_page_without_words_still_has_its_regions(vocabulary):
    page = Page.from_words([], [], image=np.zeros((500, 1000), np.uint8))
    document = Document((page,), labels=Labels(regions=(Region("figure", (100, 50, 300, 250)),)))
    ((found,),) = answered(LayoutAnalysis(labels=("figure",)), document, vocabulary, Lengths())
    assert found.box == pytest.approx((100, 50, 300, 250))


def test_a_box_with_three_numbers_is_dropped_and_swapped_corners_are_ordered(vocabulary):
    analysis, document = LayoutAnalysis(labels=("a",), subject="a"), grid_page(1)
    said = "a<loc_1><loc_2><loc_3> a <loc_50> <loc_100> <loc_5> <loc_10></s>"
    tokens = np.array(vocabulary.encode(said))
    (query,) = analysis.queries(document, vocabulary, Lengths())
    ((found,),) = analysis.answer(document, vocabulary, [(query, Decoded(tokens, 0 * tokens))])
    assert found.box == pytest.approx((10, 20, 100, 200))


@pytest.mark.parametrize(("spare", "expected"), [(0, []), (1, ["Acme"])])
def test_a_keys_value_that_the_target_cuts_off_is_not_given(vocabulary, spare, expected):
    document = Document.from_words(["Acme", "Ltd"], [[0, 0, 9, 9], [10, 0, 19, 9]], size=(20, 10))
    objective, said = KeyValues(fields=(Field("vendor"),)), vocabulary.encode("<other_0> Acme")
    (query,) = objective.queries(document, vocabulary, Lengths(targets=len(said) + spare))
    tokens = np.where(query.targets == FREE, [*said, EOS][: len(query.targets)], query.targets)
    (values,) = objective.answer(document, vocabulary, [(query, Decoded(tokens, 0 * tokens))])
    assert [own.text for own in values] == expected
