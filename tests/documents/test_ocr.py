"""One small page, written by hand in each engine's format, and the real samples."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import udop_jax as udop
from udop_jax.cli.main import run
from udop_jax.documents import synthetic
from udop_jax.documents.images import upright

SIZE = (400, 200)
LINES = [[("Due", (0, 100, 40, 120))], [("Total", (20, 10, 70, 30)), ('"1,5"', (80, 10, 130, 30))]]
WORDS = [(number, *word) for number, line in enumerate(LINES) for word in line]

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="install Tesseract")


def corners(box):
    return [(box[x], box[y]) for x, y in [(2, 1), (2, 3), (0, 3), (0, 1)]]


def google(breaks=("SPACE", "EOL_SURE_SPACE"), page_key="fullTextAnnotation"):
    def word(text, box, end=None):
        symbols = [{"text": character} for character in text]
        symbols[-1] |= {"property": {"detectedBreak": {"type": end}}} if end else {}
        vertices = [{k: v for k, v in zip("xy", own, strict=True) if v} for own in corners(box)]
        return {"symbols": symbols, "boundingBox": {"vertices": vertices, "normalizedVertices": []}}

    words = [word(*LINES[0][0], breaks[1]), word(*LINES[1][0], breaks[0])]
    words += [word('"1,', (80, 10, 105, 30)), word('5"', (106, 10, 130, 30), breaks[1])]
    page = {"width": 400, "height": 200, "blocks": [{"paragraphs": [{"words": words}]}]}
    return {"responses": [{page_key: {"pages": [page]}}]}


def textract():
    def block(kind, name, children=(), **more):
        related = [{"Type": "CHILD", "Ids": list(children)}] if children else None
        return {"BlockType": kind, "Id": name, "Relationships": related, **more}

    def geometry(x0, y0, x1, y1):
        sides = {"Width": (x1 - x0) / 400, "Height": (y1 - y0) / 200}
        return {"BoundingBox": {"Left": x0 / 400, "Top": y0 / 200, **sides}}

    lines = [
        block("LINE", n, [text for text, _ in line]) for n, line in zip("ab", LINES, strict=True)
    ]
    words = [block("WORD", text, Text=text, Geometry=geometry(*box)) for _, text, box in WORDS]
    return [{"Blocks": [block("PAGE", "p", "ab"), *lines], "NextToken": "x"}, {"Blocks": words}]


def azure_2():
    lines = [
        {"words": [{"text": t, "boundingBox": np.ravel(corners(box)).tolist()} for t, box in line]}
        for line in LINES
    ]
    page = {"width": 400, "height": 200, "unit": "pixel", "lines": lines}
    return {"status": "succeeded", "analyzeResult": {"readResults": [page]}}


def azure_4():
    words = [
        {"content": text, "span": {"offset": 6 * place, "length": len(text)}}
        | {"polygon": [{"x": x / 100, "y": y / 100} for x, y in corners(box)]}
        for place, (_, text, box) in enumerate(WORDS)
    ]
    lines = [{"spans": [{"offset": 0, "length": 3}]}, {"spans": [{"offset": 6, "length": 11}]}]
    page = {"width": 4, "height": 2, "unit": "inch", "words": words, "lines": lines}
    return {"model_id": "prebuilt-read", "pages": [page]}


def tsv():
    rows = ["level page_num block_num par_num line_num word_num left top width height conf text"]
    rows += ["1 1 0 0 0 0 0 0 400 200 -1 "]
    rows += [f"5 1 {n} 1 1 1 {x} {y} {r - x} {b - y} 96.5 {t}" for n, t, (x, y, r, b) in WORDS]
    return "".join(row.replace(" ", "\t") + "\r\n" for row in rows)


def hocr():
    def span(kind, box, inside):
        return f"<span class='{kind}' title='bbox {' '.join(map(str, box))}; x 1'>{inside}</span>"

    lines = (
        span(kind, (0, 0, 1, 1), " ".join(span("ocrx_word", b, f"<em>{t}</em>") for t, b in line))
        for kind, line in zip(("ocr_line", "ocr_header"), LINES, strict=True)
    )
    return f"<html><body>{span('ocr_page', (0, 0, *SIZE), ''.join(lines))}</body></html>"


def alto():
    def string(text, x, y, right, bottom):
        place = (
            f"HPOS='{x * 3}' VPOS='{y * 3}' WIDTH='{(right - x) * 3}' HEIGHT='{(bottom - y) * 3}'"
        )
        return f"<String CONTENT='{text}' {place}/>"

    lines = (f"<TextLine>{''.join(string(t, *b) for t, b in line)}</TextLine>" for line in LINES)
    page = f"<Page WIDTH='1200' HEIGHT='600'>{''.join(lines)}</Page>"
    return f"<alto xmlns='urn:alto'><MeasurementUnit>mm10</MeasurementUnit>{page}</alto>"


FILES = {
    "scan.json": google(),
    "scan.png.json": google((1, 3), "full_text_annotation"),
    "scan.JSON": textract(),
    "scan.png.ocr.json": azure_2(),
    "scan.ocr.json": azure_4(),
    "scan.tsv": tsv(),
    "scan.hocr": hocr(),
    "scan.xml": alto(),
}


def written(folder, name, size=SIZE, encoding="utf-8"):
    content = FILES[name] if isinstance(FILES[name], str) else json.dumps(FILES[name])
    (folder / name).write_bytes(content.encode(encoding))
    Image.new("L", size).save(folder / "scan.png")
    return folder / "scan.png"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_each_format_is_found_beside_its_page_and_gives_the_same_words(tmp_path, name, encoding):
    (page,) = udop.read(written(tmp_path, name, encoding=encoding)).pages
    assert (page.words, page.lines.tolist()) == (("Total", '"1,5"', "Due"), [0, 0, 1])
    np.testing.assert_allclose(page.boxes, [box for _, _, box in WORDS[1:] + WORDS[:1]])
    assert page.size == SIZE and page.image is not None


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    image = written(tmp_path, name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-12])
    with pytest.raises(udop.UdopError, match=f"{name}: "):
        udop.read(image)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("scan.tsv", (800, 400), "another size"), ("scan.ocr.json", (200, 400), "another shape")],
)
def test_the_ocr_of_another_page_size_is_refused(tmp_path, name, size, cause):
    with pytest.raises(udop.UdopError, match=f"{name}: .*{cause}, {size[0]} x {size[1]}"):
        udop.read(written(tmp_path, name, size))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"responses": [{"error": {"message": "Bad image"}}]}, "Vision failed: Bad image"),
        (textract()[0], "only a part of Textract's result"),
        ({"status": "running", "createdDateTime": ""}, "status running"),
        ([google(), google()], "has 2 pages, but the document has 1"),
        ({"total": 3}, "expected Google Vision"),
    ],
)
def test_a_result_that_is_not_whole_or_not_ocr_says_so(tmp_path, content, cause):
    (tmp_path / "given.json").write_text(json.dumps(content))
    with pytest.raises(udop.UdopError, match=cause):
        udop.read(written(tmp_path, "scan.tsv"), tmp_path / "given.json")


def test_other_files_of_the_same_name_are_passed_over(tmp_path):
    (tmp_path / "scan.json").write_text('{"total": 3, "pages": 1}')
    (tmp_path / "scan.png.json").write_text('{"createdDateTime": 1, "pages": [1], "blocks": ["a"]}')
    (tmp_path / "scan.tsv").write_text("item\tprice\n")
    assert len(udop.read(written(tmp_path, "scan.xml")).pages[0].words) == 3


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_ocr_of_a_photos_stored_pixels_is_turned_with_it(tmp_path, orientation):
    written(tmp_path, "scan.tsv")
    photo, exif = Image.new("L", SIZE), Image.Exif()
    photo.paste(255, LINES[0][0][1])
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / "scan.png", exif=exif)
    (page,) = udop.read(tmp_path / "scan.png").pages
    ink = ImageOps.exif_transpose(Image.open(tmp_path / "scan.png")).getbbox()
    assert tuple(page.boxes[page.words.index("Due")]) == ink


def test_what_udop_read_prints_reads_back(tmp_path, capsys):
    assert run(["read", str(written(tmp_path, "scan.hocr"))]) == 0
    (tmp_path / "own.json").write_text(printed := capsys.readouterr().out)
    first = {"text": "Total", "box": [20, 10, 70, 30], "line": 0}
    assert json.loads(printed)["pages"][0]["words"][0] == first
    assert run(["read", str(tmp_path / "own.json")]) == 0
    assert capsys.readouterr().out == printed


@needs_tesseract
def test_tesseract_reads_a_page_and_its_three_formats_agree(tmp_path):
    true = synthetic.page(3).pages[0]
    true.image.save(tmp_path / "page.png")
    (live,) = udop.read(tmp_path / "page.png").pages
    once = [word for word in true.words if true.words.count(word) == live.words.count(word) == 1]
    assert len(once) > 0.5 * len(true.words)
    for word in once:
        ours, theirs = (page.boxes[page.words.index(word)] for page in (live, true))
        assert abs(ours - theirs).max() < 10, word

    true.image.resize((true.image.width * 3, true.image.height * 3)).save(tmp_path / "large.png")
    command = ["tesseract", "large.png", "saved", "tsv", "hocr", "alto"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    pages = [udop.read(tmp_path / f"saved.{kind}").pages[0] for kind in ("tsv", "hocr", "xml")]
    assert len({(p.words, p.boxes.tobytes(), p.lines.tobytes(), p.size) for p in pages}) == 1

    with pytest.raises(udop.UdopError, match="apt install tesseract-ocr-xx-yy"):
        udop.read(tmp_path / "page.png", language="eng+xx_yy")


def test_without_tesseract_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    synthetic.slip(0).pages[0].image.save(tmp_path / "page.png")
    with pytest.raises(udop.UdopError, match=r"page\.png: .*apt install tesseract-ocr"):
        udop.read(tmp_path / "page.png")
    Image.new("L", SIZE, "white").save(tmp_path / "blank.png")
    assert udop.read(tmp_path / "blank.png").pages[0].words == ()


def test_the_real_samples_read_with_their_boxes_on_the_ink(real_data):
    samples = [*real_data.glob("samples/ocr/*/*"), *real_data.glob("samples/pdf/*.pdf")]
    assert len(samples) == 17
    for sample in samples:
        for page in udop.read(sample).pages:
            assert len(page.words) >= 5, sample
            if page.image is not None:
                grey = upright(page.image).convert("L")
                extremes = [grey.crop(box).getextrema() or (0, 0) for box in page.boxes.tolist()]
                assert (np.ptp(extremes, axis=1) > 60).mean() > 0.98, sample

    one, other = (udop.read(file).pages[0] for file in real_data.glob("samples/ocr/*/wetzel*"))
    assert (one.words, one.size) == (other.words, other.size) and len(one.words) == 211  # 1 blank.
    assert (one.boxes == other.boxes).all() and (one.lines == other.lines).all()
