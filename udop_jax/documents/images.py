"""Page images. They stay encoded until a batch needs their pixels."""

import io
import os
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageOps, ImageStat

from udop_jax.errors import UdopError, reading

PageImage = bytes | Image.Image
"""An image file's bytes, or an image in memory."""

ImageSource = PageImage | np.ndarray | str | os.PathLike[str]

_PAPER_MARGIN = 8  # Pixels: more than a rule is thick.


def upright(image: PageImage) -> Image.Image:
    """The page as a viewer shows it: turned by its metadata, on white, in 8-bit grey or RGB."""
    try:
        page = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
        page = ImageOps.exif_transpose(page)
    except Image.UnidentifiedImageError as error:
        raise UdopError("not an image file") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UdopError(f"unreadable image: {error}") from error
    if page.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(page) >> 8).astype(np.uint8))
    if page.has_transparency_data:
        page = Image.alpha_composite(Image.new("RGBA", page.size, "white"), page.convert("RGBA"))
    return page if page.mode in ("L", "RGB") else page.convert("L" if page.mode == "1" else "RGB")


def load_image(source: ImageSource) -> tuple[PageImage, tuple[int, int]]:
    """Checks that an image decodes, and returns it with its upright width and height."""
    if isinstance(source, str | os.PathLike):
        with reading(source, "an image"):
            return load_image(Path(source).read_bytes())
    if isinstance(source, np.ndarray):
        channels = source.shape[2:]
        if source.dtype != np.uint8 or source.ndim < 2 or channels not in ((), (3,), (4,)):
            raise UdopError(
                "an image array must be uint8, of shape (height, width) or (height, width, 3), "
                f"not {source.dtype} of shape {source.shape}"
            )
        source = Image.fromarray(source)
    if not isinstance(source, bytes | Image.Image):
        raise UdopError(
            f"expected an image, an array, a path or bytes, not {type(source).__name__}"
        )
    return source, upright(source).size


def encoded(image: PageImage | None, file_format: str = "BMP") -> bytes:
    """The image as a file's bytes, without loss; empty for no image. BMP is the fastest."""
    if not isinstance(image, Image.Image):
        return image or b""
    file = io.BytesIO()
    upright(image).save(file, file_format, compress_level=1)
    return file.getvalue()


def square(image: PageImage, size: int) -> Image.Image:
    """The page stretched to a square, as the model sees it."""
    return upright(image).resize((size, size), Image.Resampling.BILINEAR)


def square_pixels(image: PageImage, size: int) -> UInt8[np.ndarray, "size size 3"]:
    return np.asarray(square(image, size).convert("RGB"))


def stencil(boxes: Float[np.ndarray, "boxes 4"], size: tuple[int, int]) -> Image.Image:
    """A mask of the pixels whose centres are in any of the boxes, on the scale of 0 to 1."""
    mask = Image.new("1", size)
    for box in np.rint(boxes * np.tile(size, 2)).astype(int).tolist():
        mask.paste(1, tuple(box))
    return mask


def erased(
    image: PageImage,
    boxes: Float[np.ndarray, "boxes 4"],
    spared: Float[np.ndarray, "others 4"] | None = None,
) -> Image.Image:
    """With the paper's colour in the boxes, which are on the scale of 0 to 1."""
    page = upright(image)
    paper = Image.new(page.mode, page.size, tuple(ImageStat.Stat(page).median))
    result = Image.composite(paper, page, stencil(boxes, page.size))
    return result if spared is None else Image.composite(page, result, stencil(spared, page.size))


def papered_over(image: PageImage, boxes: Float[np.ndarray, "boxes 4"]) -> Image.Image:
    """Like `erased`, but each box takes the colour around it: a shaded cell stays shaded."""
    page = upright(image).copy()
    outside = ImageOps.invert(stencil(boxes, page.size))
    for box in np.rint(boxes * np.tile(page.size, 2)).astype(int):
        around = tuple((box + _PAPER_MARGIN * np.array([-1, -1, 1, 1])).tolist())
        paper = ImageStat.Stat(page.crop(around), outside.crop(around)).median
        page.paste(tuple(paper), tuple(box.tolist()))
    return page
