import json

import pytest

from udop_jax import UdopError, read
from udop_jax.datasets.folder import own_corpus


def folder_of(tmp_path, *names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.mark.parametrize("row", ["2024/1.png", "2024/q1/1.png", "C:/scans/2024/1.png"])
def test_a_row_for_a_missing_file_does_not_label_its_namesake_in_another_folder(row, tmp_path):
    folder = folder_of(tmp_path, "1.png", "2024/2.png")
    (folder / "labels.csv").write_text(f"file,total\n{row},5\nC:/scans/2024/2.png,6\n")
    corpus = own_corpus(folder, folder / "labels.csv")
    assert {own.name: bool(own.arguments[1]) for own in corpus.documents} == {
        "1.png": False,
        "2024/2.png": True,
    }
    assert f"NO FILE: {row}" in corpus.notes[-1]


def test_one_ocr_file_cannot_serve_two_pages(tmp_path):
    folder = folder_of(tmp_path, "a.png", "a.jpg", "a.json")
    with pytest.raises(UdopError, match=r"a\.json: may be the OCR of a\.jpg or of a\.png"):
        own_corpus(folder, None)
    (folder / "a.json").rename(folder / "a.png.json")
    assert len(own_corpus(folder, None).documents) == 2


def test_labels_with_fields_named_like_cocos_lists_are_not_coco(tmp_path):
    folder = folder_of(tmp_path, "a.png")
    labels = [{"file": "a.png", "images": [{"of": "logo"}], "categories": [{"name": "food"}]}]
    (folder / "labels.json").write_text(json.dumps(labels))
    fields = own_corpus(folder, folder / "labels.json").fields
    assert len(fields) == 2


def test_hocr_that_ends_after_its_doctype_is_named(tmp_path):
    (tmp_path / "a.hocr").write_text("<!DOCTYPE html>")
    with pytest.raises(UdopError, match=r"a\.hocr: has no HTML"):
        read(tmp_path / "a.hocr")
