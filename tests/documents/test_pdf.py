import io
import json
import shutil

import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image, ImageOps
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

import udop_jax as udop
from udop_jax.documents import files, synthetic
from udop_jax.documents.images import upright

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="install Tesseract")


def pdf(*pages, **options):
    """Each page is a function that draws on 300 by 200 points."""
    canvas = Canvas(file := io.BytesIO(), (300, 200), **options)
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def invoice(canvas):
    """Values first and captions after, as from a template."""
    for x, y, text in [
        (200, 50, "1,234.50"),
        (200, 150, "1 May"),
        (60, 150, "Due:"),
        (60, 50, "Größe"),
    ]:
        canvas.drawString(x, y, text)


def read(tmp_path, content, name="a.pdf"):
    (tmp_path / name).write_bytes(content)
    return udop.read(tmp_path / name)


def test_a_text_layer_is_read_in_the_order_of_the_page(tmp_path):
    page, blank = read(tmp_path, pdf(invoice, lambda _: None)).pages
    assert page.words == ("Due:", "1", "May", "Größe", "1,234.50")
    assert page.lines[1] == page.lines[2] != page.lines[3]
    assert page.size == upright(page.image).size == (600, 400)
    assert (
        page.boxes[0, 0] == pytest.approx(120, abs=0.1)
        and page.boxes[0, 1] < 100 < page.boxes[0, 3]
    )
    assert blank.words == ()


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_boxes_cover_their_ink_on_a_turned_and_cropped_page(tmp_path, degrees):
    def draw(canvas):
        canvas.drawString(100, 80, "Hg")
        canvas.drawString(5, 5, "hidden")

    document = pdfium.PdfDocument(pdf(draw))
    document[0].set_rotation(degrees)
    document[0].set_cropbox(50, 30, 280, 190)
    document.save(tmp_path / "a.pdf")
    (page,) = udop.read(tmp_path / "a.pdf").pages
    assert page.words == ("Hg",)
    ink = ImageOps.invert(upright(page.image)).getbbox()
    np.testing.assert_allclose(page.boxes[0], ink, atol=7)


def test_what_was_typed_into_a_form_is_read(tmp_path):
    def draw(canvas):
        canvas.drawString(20, 100, "Name")
        canvas.acroForm.textfield(name="name", value="Kestrel", x=100, y=90, height=24)

    assert read(tmp_path, pdf(draw)).pages[0].words == ("Name", "Kestrel")


def test_supplied_ocr_wins_over_the_text_layer_at_any_resolution(tmp_path):
    words = [{"text": "other", "box": [30, 60, 90, 90]}]
    content = {"pages": [{"width": 900, "height": 600, "words": words}]}
    (tmp_path / "a.json").write_text(json.dumps(content))
    (page,) = read(tmp_path, pdf(invoice)).pages
    assert (page.words, page.boxes.tolist()) == (("other",), [[20, 40, 60, 60]])


@needs_tesseract
def test_only_the_scanned_pages_get_ocr_even_under_a_stamp(tmp_path):
    def scan(canvas):
        picture = upright(read(tmp_path, pdf(invoice), "b.pdf").pages[0].image)
        canvas.drawImage(ImageReader(picture), 0, 0, 300, 200)
        canvas.drawString(5, 5, "Scanned")

    typed, scanned = read(tmp_path, pdf(invoice, scan)).pages
    ours, theirs = (page.boxes[page.words.index("1,234.50")] for page in (scanned, typed))
    np.testing.assert_allclose(ours, theirs, atol=8)


def tiff():
    first, second = (synthetic.page(seed).pages[0].image for seed in (0, 1))
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[second.convert("1")])
    return file.getvalue(), first, second


def test_each_page_of_a_tiff_has_its_own_image(tmp_path):
    content, *images = tiff()
    pages = [{"width": image.width, "height": image.height, "words": []} for image in images]
    (tmp_path / "a.json").write_text(json.dumps({"pages": pages}))
    first, second = read(tmp_path, content, "a.TIF").pages
    assert upright(first.image).tobytes() == images[0].tobytes()
    assert second.size == upright(second.image).size == images[1].size


def png():
    Image.effect_noise((99, 99), 50).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", lambda: b"", "empty"),
        ("a.pdf", lambda: pdf(invoice)[:700], "cut short"),
        ("a.pdf", lambda: b"%PDF-1.4 nonsense %%EOF", "damaged"),
        ("a.pdf", lambda: b"<html>Not found</html>", "not a PDF"),
        ("a.pdf", lambda: pdf(invoice, encrypt="secret"), "needs a password"),
        ("a.pdf", lambda: pdf(*[invoice] * 4), "has 4 pages; the limit is 3"),
        ("a.png", lambda: png()[:999], "truncated"),
        ("a.tif", lambda: tiff()[0][:-999], "unreadable image"),
        ("a.tif", lambda: tiff()[0][: np.prod(tiff()[1].size) + 150], "damaged after page 1"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(files, "MAX_PAGES", 3)
    with pytest.raises(udop.UdopError, match=f"^[^\n]*{name}: [^\n]*{cause}[^\n]*$"):
        read(tmp_path, content(), name)
