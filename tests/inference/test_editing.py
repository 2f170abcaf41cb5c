import dataclasses

import numpy as np
import pytest
from PIL import Image

import udop_jax as udop
from tests.support import grid_page
from udop_jax.cli.main import run
from udop_jax.documents import files

WORDS, BOXES = ["Total", "42.00"], [[10, 10, 50, 30], [60, 10, 100, 30]]
PIXELS = np.random.default_rng(0).integers(0, 256, (130, 200, 3), np.uint8)
DOCUMENT = udop.Document.from_words(WORDS, BOXES, image=PIXELS)


@pytest.fixture(scope="module")
def editor(painter_folder):
    return udop.load(painter_folder)


def changed(image):
    return (np.asarray(image) != PIXELS).any(axis=-1)


def inside(*boxes):
    mask = np.zeros(PIXELS.shape[:2], bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    return mask


@pytest.mark.parametrize(
    ("edit", "region"),
    [
        (udop.Edit((58, 8, 150, 33), "7.50"), (58, 8, 150, 33)),
        (udop.Edit((11, 77, 131, 101), "Paid"), (11, 77, 131, 101)),
        (udop.Edit("Total"), BOXES[0]),
    ],
)
def test_exactly_the_edited_region_changes(editor, edit, region):
    (page,) = editor.edit(DOCUMENT, edit).pages
    np.testing.assert_array_equal(changed(page.image), inside(region))


def test_the_old_pixels_do_not_shape_the_new(editor):
    def edited(word, shade):
        pixels = np.where(inside(BOXES[1])[..., None], shade, 240).astype(np.uint8)
        document = udop.Document.from_words(["Total", word], BOXES, image=pixels[..., 0])
        return editor.edit(document, udop.Edit(BOXES[1], "7.50")).pages[0].image

    assert edited("42.00", 0) == edited("99.99", 90)


def test_removed_text_leaves_the_paper_around_it_and_new_text_gets_that_paper(editor):
    pixels = np.full_like(PIXELS, 255)
    pixels[:40] = cream = [230, 220, 180]
    pixels[inside(*BOXES)] = 0
    document = udop.Document.from_words(WORDS, BOXES, image=pixels)
    (page,) = editor.edit(document, [udop.Edit("Total"), udop.Edit(BOXES[1], "42.00")]).pages
    assert (np.asarray(page.image)[inside(BOXES[0])] == cream).all()
    new = np.asarray(page.image)[inside(BOXES[1])]
    assert new.std(axis=0).min() > 0 and np.median(new, axis=0) == pytest.approx(cream, abs=10)


def test_moving_redraws_two_places_or_all_but_the_kept_patches(editor):
    boxes = [BOXES[0], [120, 90, 160, 110]]
    (page,) = editor.rearrange(DOCUMENT, boxes).pages
    assert page.boxes.tolist() == boxes
    np.testing.assert_array_equal(changed(page.image), inside(BOXES[1], boxes[1]))
    (page,) = editor.rearrange(DOCUMENT, boxes, keep=0.25).pages
    assert changed(page.image).mean() == pytest.approx(0.75, abs=0.01)


def test_only_the_chosen_page_of_a_dense_document_changes(editor):
    dense = dataclasses.replace(grid_page(400).pages[0], image=Image.new("L", (1000, 1000), 255))
    result = editor.edit(udop.Document((*DOCUMENT.pages, dense)), udop.Edit("w399", "z"), page=2)
    assert result.pages[0] is DOCUMENT.pages[0]
    assert result.pages[1].words[-1] == "z"
    rows, columns = np.nonzero(np.asarray(result.pages[1].image) != 255)
    assert rows.min() >= 228 and columns.min() >= 950


def test_what_cannot_be_edited_says_why(editor, model_folder):
    with pytest.raises(udop.UdopError, match="cannot draw"):
        udop.load(model_folder).edit(DOCUMENT, udop.Edit("Total"))
    with pytest.raises(udop.UdopError, match="no image"):
        editor.edit(grid_page(2), udop.Edit("w0"))
    with pytest.raises(udop.UdopError, match="no page 2"):
        editor.edit(DOCUMENT, udop.Edit("Total"), page=2)


@pytest.fixture
def command(painter_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write_page(DOCUMENT.pages[0], tmp_path / "in.png")
    return lambda *flags: run(["edit", str(painter_folder), "in.png", "--out=out.png", *flags])


def test_the_command_does_what_python_does_and_writes_the_new_words(command, editor):
    flags = ["--remove", "Total", "--add", "10,10,50,30", "Sum", "--replace", "42.00", "-7.5"]
    assert command(*flags) == 0
    edits = [udop.Edit("Total"), udop.Edit(BOXES[0], "Sum"), udop.Edit("42.00", "-7.5")]
    (expected,) = editor.edit(DOCUMENT, edits).pages
    np.testing.assert_array_equal(Image.open("out.png"), expected.image)
    assert sorted(udop.read("out.png").pages[0].words) == ["-7.5", "Sum"]


@pytest.mark.parametrize(("mode", "compression"), [("RGB", "jpeg"), ("1", "group4")])
def test_a_tiff_does_not_pass_on_its_compression(command, mode, compression):
    Image.fromarray(PIXELS).convert(mode).save("in.png", "TIFF", compression=compression)
    assert command("--remove", "Total", "--out=out.tif") == 0
    before, after = (np.asarray(Image.open(n).convert("RGB")) for n in ("in.png", "out.tif"))
    np.testing.assert_array_equal(after[40:], before[40:])


def test_the_command_takes_a_layout(command, tmp_path):
    boxes = [BOXES[0], [120, 90, 160, 110]]
    files.write_page(udop.Page.from_words(WORDS, boxes, size=(200, 130)), tmp_path / "new.json")
    assert command("--layout", "new.json") == 0
    np.testing.assert_array_equal(changed(Image.open("out.png")), inside(BOXES[1], boxes[1]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give either --layout"),
        (["--remove", "Total", "--out=out.jpg"], "use .png"),
        (["--remove", "Total", "--out=./in.png"], "would overwrite in.png"),
        (["--remove", "Total", "--out=in.tif"], "would overwrite in.json"),
        (["--remove", "Total", "--keep=0.5"], "goes with --layout"),
        (["--add", "Total", "x"], "needs a box"),
        (["--layout", "in.json", "--keep=2"], "from 0 to 1"),
    ],
)
def test_a_bad_command_writes_nothing(command, tmp_path, capsys, flags, message):
    assert command(*flags) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.json", "in.png"]
