"""Replace, add, remove or move text on a page image. Prints the new page's words as JSON."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udop_jax.errors import UdopError
from udop_jax.folders import new_file

if TYPE_CHECKING:
    from udop_jax import Edit, Page

_LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
_BOX = re.compile(",".join([r"\s*(-?\d+(?:\.\d+)?)\s*"] * 4))


class _InOrder(argparse.Action):
    """Collects the three kinds of edit in one list, since a later one may build on an earlier."""

    def __call__(self, _: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        namespace.edits = [*namespace.edits, (flag, *values)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A BOX is x0,y0,x1,y1 in pixels. A REGION is a box, or words on the page."
    parser.add_argument("model", help="a model that was trained on image reconstruction")
    parser.add_argument("file", type=Path, help="a page image")
    parser.add_argument("--out", type=Path, required=True, help="a PNG, TIFF or BMP file")
    parser.add_argument("--ocr", type=Path, help="the image's words (default: NAME.json beside it)")
    edits = {
        "--replace": (("REGION", "TEXT"), "put this text in place of what is there"),
        "--add": (("BOX", "TEXT"), "write where there are no words"),
        "--remove": (("REGION",), "leave the paper"),
    }
    for flag, (names, text) in edits.items():
        parser.add_argument(
            flag, nargs=len(names), metavar=names, action=_InOrder, dest="edits", help=text
        )
    parser.set_defaults(edits=[])
    parser.add_argument("--layout", type=Path, metavar="JSON", help="the same words, in new boxes")
    parser.add_argument(
        "--keep", type=float, metavar="SHARE", help="with --layout: redraw all but these patches"
    )
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)

    from udop_jax import load, read
    from udop_jax.documents.files import words_json
    from udop_jax.documents.images import upright

    document = read(arguments.file, arguments.ocr)
    page = document.pages[0]
    if page.image is None:
        raise UdopError(f"{arguments.file}: has no image to edit; give the page's image")
    if arguments.layout:
        boxes = _layout(arguments.layout, page)
        model = load(arguments.model, dtype=arguments.dtype)
        (page,) = model.rearrange(document, boxes, keep=arguments.keep).pages
    else:
        edits = [_edit(page, *each) for each in arguments.edits]
        (page,) = load(arguments.model, dtype=arguments.dtype).edit(document, edits).pages
    with new_file(arguments.out) as partial:
        upright(page.image or b"").save(partial)
    print(words_json(page))


def _check(arguments: argparse.Namespace) -> None:
    out = arguments.out
    if bool(arguments.edits) == bool(arguments.layout):
        raise UdopError("give either --layout, or any of --replace, --add and --remove")
    if arguments.keep is not None and not arguments.layout:
        raise UdopError("--keep goes with --layout")
    if out.suffix.lower() not in _LOSSLESS:
        raise UdopError(f"{out}: use .png, .tif or .bmp, which leave the other pixels unchanged")
    if out.exists() and arguments.file.exists() and out.samefile(arguments.file):
        raise UdopError(f"{out}: is the page itself; choose another name")


def _edit(page: "Page", flag: str, region: str, text: str = "") -> "Edit":
    from udop_jax import Edit

    box = None if region in page.words else _BOX.fullmatch(region)
    if flag == "--add" and not box:
        raise UdopError(f"--add needs a box, x0,y0,x1,y1, not '{region}'")
    return Edit(list(map(float, box.groups())) if box else region, text, flag == "--add")


def _layout(file: Path, page: "Page") -> Any:
    from udop_jax import read

    new = read(file).pages[0]
    if (new.words, new.size) != (page.words, page.size):
        raise UdopError(f"{file}: must have the page's own size, and its words in the same order")
    return new.boxes
