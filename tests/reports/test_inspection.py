import collections
import html.parser

import pytest
from PIL import Image

from udop_jax import Document
from udop_jax.cli.main import run
from udop_jax.tasks.prepare import prepare


class Page(html.parser.HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = collections.defaultdict(list), []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags[tag].append(dict(attributes))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.parametrize("image", [None, Image.new("L", (100, 100), 255)], ids=["blind", "image"])
def test_a_mixture_shows_each_task_with_its_boxes_and_a_pages_markup_stays_text(
    model_folder, tmp_path, image
):
    word = "<script>alert(1)</script>"
    document = Document.from_words([word], [[10, 20, 50, 60]], size=(100, 100), image=image)
    prepare("shown", {"train": [document]})
    source = f"--gin.INITIAL_CHECKPOINT_PATH={model_folder}"
    assert run(["inspect", "shown_pretrain", source, f"--html={tmp_path}/out.html"]) == 0

    page = Page(tmp_path / "out.html")
    assert "script" not in page.tags and word in page.texts
    assert ("shown_image_reconstruction" in page.texts) == bool(image)
    assert page.texts.count("Target") == (4 if image else 3)
    assert len(page.tags["img"]) == (8 if image else 0)
    box = {"x": "10.00%", "y": "20.00%", "width": "40.00%", "height": "40.00%"}
    assert page.tags["rect"] == [{"class": k} | box for k in ["word"] * bool(image) + ["span"] * 3]


def test_a_misspelt_task_writes_nothing(tmp_path, capsys):
    assert run(["inspect", "synthetic_pretrian", f"--html={tmp_path}/out.html"]) == 1
    assert "did you mean 'synthetic_pretrain'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
