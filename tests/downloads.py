"""Small downloads in each benchmark's layout, made of synthetic pages.

Each split's pages end in that split's name, so that a test can tell where an example is from.
"""

import csv
import dataclasses
import json

import numpy as np

from udop_jax import Page
from udop_jax.documents import synthetic
from udop_jax.documents.ocr.own import as_json

VAL, DEV = ("train", "val", "test"), ("train", "dev", "test")


def _page(split):
    page = synthetic.slip(0).pages[0]
    words = ("Total", "42.00", "2020-01-31", "trainpage" if split == "train" else "heldout")
    return Page.from_words(words, page.boxes[:4].round(), image=page.image)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Page):
        content.image.save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def _scan(path, split):
    """With its OCR beside it."""
    _write(path, _page(split))
    _write(path.with_suffix(".json"), as_json([_page(split)]))


def _words(split):
    return list(zip(_page(split).words, _page(split).boxes.tolist(), strict=True))


def _form(split):
    words = [{"text": text, "box": box} for text, box in _words(split)]
    return [{"label": "question", "words": words[:1]}, {"label": "answer", "words": words[1:]}]


def funsd(folder):
    for split in ("train", "test"):
        _write(folder / f"{split}ing_data/annotations/a.json", {"form": _form(split)})
        _write(folder / f"{split}ing_data/images/a.png", _page(split))


def cord(folder):
    def quad(box):
        corners = np.array(box)[[0, 1, 2, 1, 2, 3, 0, 3]].tolist()
        return dict(zip("x1 y1 x2 y2 x3 y3 x4 y4".split(), corners, strict=True))

    for split in DEV:
        words = [{"text": text, "quad": quad(box)} for text, box in _words(split)]
        lines, size = [{"category": "total", "words": words}], {"width": 224, "height": 224}
        _write(folder / split / "json/a.json", {"valid_line": lines, "meta": {"image_size": size}})
        _write(folder / split / "image/a.png", _page(split))


def xfund(folder):
    for split in VAL[:2]:
        image = {"fname": "a.jpg", "width": 224, "height": 224}
        form = {"id": split, "document": _form(split), "img": image}
        _write(folder / f"de.{split}.json", {"documents": [form]})
        _write(folder / f"de.{split}/a.jpg", _page(split))


def rvl_cdip(folder):
    for split in VAL:
        _scan(folder / f"images/imagesa/{split}00/{split}.tif", split)
        _write(folder / f"labels/{split}.txt", f"imagesa/{split}00/{split}.tif 11\r\n")


def iit_cdip(folder):
    rvl_cdip(folder)
    (folder / "labels/train.txt").unlink()
    (folder / "labels").rename(folder / "held_out")


def coco(split, box=(10, 20, 100, 50)):
    return {
        "images": [{"id": 7, "file_name": f"{split}.png", "width": 448, "height": 448}],
        "annotations": [{"image_id": 7, "category_id": 2, "bbox": box}],
        "categories": [{"id": 2, "name": "title"}],
    }


def publaynet(folder):
    for split in VAL[:2]:
        _write(folder / f"{split}.json", coco(split))
        _scan(folder / split / f"{split}.png", split)


def docbank(folder):
    for split in DEV:
        rows = [
            [text, *(round(x / 0.224) for x in box), 0, 0, 0, "font", "title"]
            for text, box in [*_words(split), ("##LTLine##", [0, 0, 9, 0])]
        ]
        lines = "".join("\t".join(map(str, row)) + "\r\n" for row in rows)
        _write(folder / f"DocBank_500K_txt/{split}.txt", lines)
        _write(folder / f"DocBank_500K_ori_img/{split}_ori.jpg", _page(split))
        _write(folder / f"indexed_files/500K_{split}.txt", f"{split}.txt\n")


def websrc(folder):
    _write(folder / "dataset_split.json", {"dev": ["au02"], "test": ["au03"]})
    for site, split in zip(("01", "02", "03"), DEV, strict=True):
        stem, words = folder / "auto" / site / f"processed_data/{site}00001", _words(split)
        boxes = [[0, 0, 224, 224], *(box for _, box in words)]
        places = {
            tid: {"rect": {"x": x0 + 50, "y": y0 + 900, "width": x1 - x0, "height": y1 - y0}}
            for tid, (x0, y0, x1, y1) in enumerate(boxes, 2)
        }
        spans = "".join(f'<p tid="{tid}">{text}</p>' for tid, (text, _) in enumerate(words, 3))
        _write(stem.with_suffix(".html"), f'<html><body><div tid="2">{spans}</div></body></html>')
        _write(stem.with_suffix(".json"), places)
        _write(stem.with_suffix(".png"), _page(split))
        with (folder / "auto" / site / "dataset.csv").open("w", newline="") as file:
            rows = [["answer", "id", "question"], ["yes", f"au{site}0000100000", "Is it paid?"]]
            csv.writer(file).writerows(rows)


def visualmrc(folder):
    for split in VAL:
        words = [
            {"word": text, "bbox": {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}}
            for text, (x0, y0, x1, y1) in _words(split)
        ]
        pair = {"question": {"text": "How much?"}, "answer": {"text": "It is 42."}}
        page = {"id": split, "image_filename": f"images/{split}.png", "qa_data": [pair]}
        _write(folder / f"data/{split}.jsonl", page | {"bounding_boxes": [{"ocr_info": words}, {}]})
        _write(folder / f"images/{split}.png", _page(split))


def docvqa(folder):
    for split in VAL:
        question = {"questionId": 5, "question": "How much?", "image": "documents/a.png"}
        question |= {} if split == "test" else {"answers": ["42.00"]}
        _write(folder / split / f"{split}_v1.0.json", {"data": [question]})
        _write(folder / split / "documents/a.png", _page(split))
        _write(folder / split / "ocr_results/a.json", _read_api(_page(split)))


def _read_api(page):
    """As version 2.0 of Azure's, which DocVQA ships."""
    words = [
        {"text": word, "boundingBox": [x0, y0, x1, y0, x1, y1, x0, y1]}
        for word, (x0, y0, x1, y1) in zip(page.words, page.boxes.tolist(), strict=True)
    ]
    size = {"width": page.size[0], "height": page.size[1], "unit": "pixel"}
    return {"status": "Succeeded", "recognitionResults": [size | {"lines": [{"words": words}]}]}


def annotation(key, *values):
    return {"key": key, "values": [v if isinstance(v, dict) else {"value": v} for v in values]}


def write_due(folder, documents):
    """Each document is its name, its pages and its annotations."""
    listed, contents = "", ""
    for name, pages, annotations in documents:
        ends = np.cumsum([0, *(len(page.words) for page in pages)]).tolist()
        ranges = [ends[number : number + 2] for number in range(len(pages))]
        sizes = [[0, 0, *page.size] for page in pages]
        layer = {
            "tokens": [word for page in pages for word in page.words],
            "positions": [box for page in pages for box in page.boxes.tolist()],
            "structures": {"pages": {"structure_value": ranges, "positions": sizes}},
        }
        tools = [{"tool_name": "microsoft_cv", "common_format": layer}]
        listed += json.dumps({"name": name, "annotations": annotations}) + "\n"
        contents += json.dumps({"name": name, "contents": tools}) + "\n"
    _write(folder / "document.jsonl", listed)
    _write(folder / "documents_content.jsonl", contents)


@dataclasses.dataclass
class _Due:
    annotations: list

    def __call__(self, folder):
        for split in DEV:
            write_due(folder / split, [(split, [_page(split)], self.annotations)])
            _write(folder / f"pdfs/{split}.pdf", _page(split))


_ENTRY = {"value": "", "children": [annotation("task", "Total"), annotation("value", "42.00")]}

WRITERS = {
    own.__name__: own
    for own in (
        funsd,
        cord,
        xfund,
        iit_cdip,
        rvl_cdip,
        publaynet,
        docbank,
        websrc,
        visualmrc,
        docvqa,
    )
} | {
    "due_docvqa": _Due([annotation("How much?", {"value": "42", "value_variants": ["42.00"]})]),
    "infographicsvqa": _Due([annotation("How many?", "7")]),
    "kleister_charity": _Due([annotation("report_date", "2020-01-31")]),
    "pwc": _Due([annotation("leaderboard_entry", _ENTRY)]),
    "deepform": _Due([annotation("gross_amount", "42.00")]),
    "wikitablequestions": _Due([annotation("Which?", "Total", "42")]),
    "tabfact": _Due([annotation("The total is 42.", "1"), annotation("It is 7.", "0")]),
}
