import json

import pytest

import udop_jax as udop
from tests.support import read_all
from udop_jax.documents import cord, files, synthetic


def test_a_written_page_reads_back_from_its_image_or_its_words(tmp_path):
    page = synthetic.page(0).pages[0]
    files.write_page(page, tmp_path / "a.png")
    with_image, without = (udop.read(tmp_path / name).pages[0] for name in ("a.png", "a.json"))
    assert with_image.words == without.words == page.words
    assert with_image.boxes.tolist() == page.boxes.tolist()
    assert with_image.image is not None and without.image is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_words_read_the_same_in_each_of_jsons_encodings(tmp_path, encoding):
    page = {"width": 99, "height": 99, "words": [{"text": "Größe", "box": [1, 2, 30, 12]}]}
    (tmp_path / "a.JSON").write_text(json.dumps({"pages": [page]}, ensure_ascii=False), encoding)
    assert udop.read(tmp_path / "a.JSON").pages[0].words == ("Größe",)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "", "empty"),
        ("a.json", "[1]", "not an OCR file"),
        ("a.json", "[" * 100_000, "not an OCR file"),
        ("a.json", '{"pages": []}', "0 pages"),
        ("a.json", '{"pages": [{"words": []}]}', "pages.0.width: Field required"),
        (
            "a.json",
            '{"pages": [{"width": 9, "height": 9, "words": [{"text": 1}]}]}',
            "words.0.text",
        ),
        ("a.png", "text", "not an image"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(udop.UdopError, match=f"{name}: .*{cause}"):
        udop.read(tmp_path / name)


def test_a_form_gives_the_same_input_with_and_without_its_labels(forms):
    annotation = forms / "training_data/annotations/0.json"
    image = forms / "training_data/images/0.png"
    labelled = udop.read(annotation).pages[0]
    words = [
        word for entity in json.loads(annotation.read_text())["form"] for word in entity["words"]
    ]
    annotation.write_text(json.dumps({"form": [{"label": "other", "words": words[::-1]}]}))
    unlabelled = udop.read(image, ocr=annotation).pages[0]
    assert labelled.words == unlabelled.words
    assert labelled.lines.tolist() == unlabelled.lines.tolist()


def test_cord_quads_become_boxes_and_both_versions_share_labels():
    quad = {"x1": 10, "y1": 22, "x2": 50, "y2": 20, "x3": 52, "y3": 40, "x4": 12, "y4": 42}
    line = {"category": "menu.sub.nm", "words": [{"text": "ICE", "quad": quad}]}
    content = {"meta": {"image_size": {"width": 99, "height": 99}}, "valid_line": [line]}
    document = cord.parse("a", content, None)
    assert document.pages[0].boxes.tolist() == [[10, 20, 52, 42]]
    assert document.entities[0].label == "menu.sub_nm"


def test_funsd_has_its_published_counts(real_data):
    train, test = (read_all(real_data / "funsd", "funsd", split) for split in ("train", "test"))
    assert (len(train), len(test)) == (149, 50)
    documents = train + test
    assert sum(len(d.pages[0].words) for d in documents) == 31_485 - 890  # 890 are blank.
    first = json.loads(next(real_data.rglob(f"{train[0].name}.json")).read_text())["form"]
    annotated = [word["text"] for entity in first for word in entity["words"] if word["text"]]
    assert list(documents[0].in_annotation_order().pages[0].words) == annotated


def test_cords_dev_labels_all_occur_in_train(real_data):
    labels = {
        split: {
            e.label for own in read_all(real_data / "cord", "cord", split) for e in own.entities
        }
        for split in ("train", "validation")
    }
    assert len(labels["train"]) == 30
    assert labels["validation"] <= labels["train"]
