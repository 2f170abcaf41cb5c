import json

import numpy as np
import pytest

from tests import downloads
from tests.support import read_all
from udop_jax import UdopError
from udop_jax.datasets.corpus import Ocr
from udop_jax.datasets.folder import own_corpus
from udop_jax.datasets.formats import FORMATS, downloaded
from udop_jax.documents.images import upright


@pytest.mark.parametrize("name", FORMATS)
def test_a_download_reads_with_its_splits_and_images(name, tmp_path):
    downloads.WRITERS[name](tmp_path)
    for unread in downloaded(tmp_path, name).documents:
        (page,) = unread.read(Ocr()).pages
        last = "trainpage" if unread.split == "train" else "heldout"
        assert sorted(page.words) == sorted(["Total", "42.00", "2020-01-31", last])
        assert upright(page.image).width >= 224
        expected = downloads._page("train").unit_boxes[0]
        np.testing.assert_allclose(
            page.unit_boxes[page.words.index("Total"), :2], expected[:2], atol=2e-3
        )


@pytest.mark.parametrize("name", FORMATS)
def test_a_missing_download_says_where_to_get_it(name, tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(UdopError, match=r"download .* from https://\S+; expected "):
            downloaded(folder, name)


@pytest.mark.parametrize(
    ("folder", "name", "count", "least_on_ink"),
    [("docbank", "docbank", 5, 0.98), ("websrc", "websrc", 3, 0.9)],
)
def test_a_real_samples_boxes_are_on_its_ink(real_data, folder, name, count, least_on_ink):
    documents, inked = read_all(real_data / "samples" / folder, name), []
    for (page,) in (own.pages for own in documents):
        pixels = np.asarray(upright(page.image).convert("L"))
        crops = (pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in page.boxes.round().astype(int))
        inked += [np.ptp(crop) > 40 for crop in crops if crop.size]
    assert len(documents) == count and np.mean(inked) > least_on_ink


def test_dues_placeholders_are_no_answers(real_data):
    (secret,) = read_all(real_data / "samples/due/docvqa", "due_docvqa", "test", 1)
    assert secret.labels.queries[0].id == 57344
    assert {query.answers for query in secret.labels.queries} == {None}


def test_dues_two_files_must_list_the_same_documents(tmp_path):
    downloads.WRITERS["tabfact"](tmp_path)
    (tmp_path / "dev/documents_content.jsonl").write_text("")
    with pytest.raises(UdopError, match=r"dev/document.jsonl: has 1 documents, but .* has 0"):
        downloaded(tmp_path, "tabfact")


def own_boxes(tmp_path, content):
    downloads.publaynet(tmp_path)
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    (unread,) = own_corpus(tmp_path / "train", tmp_path / "boxes.json").documents
    return unread.read(Ocr()).labels.regions


def test_coco_boxes_from_a_larger_copy_land_on_the_page(tmp_path):
    (region,) = own_boxes(tmp_path, downloads.coco("train"))
    assert (region.label, region.box) == ("title", (5, 10, 55, 35))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "scaled to 0-1"),
        ({"bbox": [900, 0, 5, 5]}, "outside the page"),
        ({"bbox": [1, 2]}, "not COCO's JSON"),
        ({"image_id": 8}, "image 8, which is not listed"),
        ({"category_id": 1}, "category 1, which is not listed"),
    ],
)
def test_a_wrong_coco_box_is_refused(tmp_path, change, cause):
    content = downloads.coco("train")
    content["annotations"][0] |= change
    with pytest.raises(UdopError, match=cause):
        own_boxes(tmp_path, content)
