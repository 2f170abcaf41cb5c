"""Replace, add, remove or move text on a page image."""

import argparse
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udop_jax.cli.read import add_source_arguments
from udop_jax.errors import UdopError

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
    parser.add_argument(
        "--out", type=Path, required=True, help="PNG, TIFF or BMP; NAME.json gets the words"
    )
    add_source_arguments(parser)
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
    from udop_jax.documents.files import write_page

    document = read(arguments.file, arguments.ocr, language=arguments.language)
    if len(document.pages) > 1:
        raise UdopError(f"{arguments.file}: has {len(document.pages)} pages; give one of them")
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
    write_page(page, arguments.out)


def _check(arguments: argparse.Namespace) -> None:
    out = arguments.out
    if bool(arguments.edits) == bool(arguments.layout):
        raise UdopError("give either --layout, or any of --replace, --add and --remove")
    if arguments.keep is not None and not arguments.layout:
        raise UdopError("--keep goes with --layout")
    if out.suffix.lower() not in _LOSSLESS:
        raise UdopError(f"{out}: use .png, .tif or .bmp, which leave the other pixels unchanged")
    page = arguments.file
    for own in filter(None, (page, page.with_suffix(".json"), arguments.ocr, arguments.layout)):
        for written in (out, out.with_suffix(".json")):
            if own.exists() and written.exists() and written.samefile(own):
                raise UdopError(f"--out {out} would overwrite {own}; choose another name")


def _edit(page: "Page", flag: str, region: str, text: str = "") -> "Edit":
    from udop_jax import Edit

    box = None if region in page.words else _BOX.fullmatch(region)
    if flag == "--add" and not box:
        raise UdopError(f"--add needs a box, x0,y0,x1,y1, not '{region}'")
    return Edit(list(map(float, box.groups())) if box else region, text, flag == "--add")


def _layout(file: Path, page: "Page") -> Any:
    from udop_jax import read

    new = read(file).pages[0]
    if new.size != page.size:
        raise UdopError(f"{file}: its size is {new.size}, but the page's is {page.size}")
    for number, (own, old) in enumerate(itertools.zip_longest(new.words, page.words), 1):
        if own != old:
            raise UdopError(f"{file}: its word {number} is {own!r}, but the page's is {old!r}")
    return new.boxes
