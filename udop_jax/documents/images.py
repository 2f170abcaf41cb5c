"""Page images. They stay encoded until a batch needs their pixels."""

import contextlib
import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import Float, UInt8
from PIL import ExifTags, Image, ImageOps, ImageSequence, ImageStat, TiffImagePlugin

from udop_jax.errors import UdopError, reading


@dataclasses.dataclass(frozen=True)
class LazyImage:
    """One of a file's many pages, which would not all fit in memory. `size` is the upright one.

    `is_exact` is false where the pixels are only one way to draw the page, as with a PDF's.
    """

    size: tuple[int, int]
    draw: Callable[[], Image.Image] = dataclasses.field(repr=False)
    is_exact: bool = True


PageImage = bytes | Image.Image | LazyImage
"""An image file's bytes, an image in memory, or one that is drawn on demand."""

ImageSource = PageImage | np.ndarray | str | os.PathLike[str]

_SUBFILE_TYPE, _IS_A_THUMBNAIL = 254, 1
_MIRRORED_AFTER_TRANSPOSING = {5: (0, 0), 6: (1, 0), 7: (1, 1), 8: (0, 1)}  # By EXIF orientation.
_TURNING_CHUNKS = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_STORED_QUALITY = 92
_PAPER_MARGIN = 8  # Pixels: more than a rule is thick.


def _opened(image: PageImage) -> Image.Image:
    if isinstance(image, LazyImage):
        return image.draw()
    return Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise UdopError("not an image file") from error
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UdopError(f"the image has more pixels than the limit of {limit:,}") from error
    except (OSError, SyntaxError) as error:
        raise UdopError(f"unreadable image: {error}") from error


def upright(image: PageImage) -> Image.Image:
    """The page as a viewer shows it: turned by its metadata, on white, in 8-bit grey or RGB."""
    with _decoding():
        page = ImageOps.exif_transpose(_opened(image))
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
    if not isinstance(source, PageImage):
        raise UdopError(
            f"expected an image, an array, a path or bytes, not {type(source).__name__}"
        )
    if isinstance(source, bytes):
        _check(source)
    return source, upright_size(source)


def _check(content: bytes) -> None:
    """Finds damage without drawing every pixel, which would be most of the time to read a page."""
    with _decoding():
        file = _opened(content)
        if file.format == "PNG":
            with contextlib.suppress(OSError, SyntaxError):  # Viewers forgive a damaged end.
                return _opened(content).verify()
        file.draft("L", (1, 1))
        file.load()


def upright_size(image: PageImage) -> tuple[int, int]:
    if isinstance(image, LazyImage):
        return image.size
    with _decoding():
        file = _opened(image)
        # Pillow would decode a PNG to look for its metadata. A TIFF's size is upright already.
        is_png = isinstance(image, bytes) and file.format == "PNG"
        if is_png and not any(chunk in cast(bytes, image) for chunk in _TURNING_CHUNKS):
            return file.size
        orientation = file.getexif().get(ExifTags.Base.Orientation)
    is_turned = orientation in _MIRRORED_AFTER_TRANSPOSING and file.format != "TIFF"
    return (file.height, file.width) if is_turned else file.size


def frames(content: bytes, most: int) -> list[PageImage]:
    """An image file's pages, checked. Only a TIFF has several; a photo's others are previews."""
    _check(content)
    file = Image.open(io.BytesIO(content))
    if not isinstance(file, TiffImagePlugin.TiffImageFile) or not file.is_animated:
        return [content]
    pages: list[PageImage] = []
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            for number, frame in enumerate(ImageSequence.Iterator(file)):
                if number == most:
                    raise UdopError(f"has more pages than the limit of {most:,}")
                if not file.tag_v2.get(_SUBFILE_TYPE, 0) & _IS_A_THUMBNAIL:
                    draw = functools.partial(_frame, content, number)
                    pages.append(LazyImage(upright(frame).size, draw))
        except (UserWarning, SyntaxError, TypeError) as error:  # Pillow would stop there, and warn.
            raise UdopError(f"the TIFF is damaged after page {len(pages)}") from error
    return pages


def _frame(content: bytes, number: int) -> Image.Image:
    file = Image.open(io.BytesIO(content))
    file.seek(number)
    return file


def upright_boxes(
    image: PageImage, boxes: Float[np.ndarray, "boxes 4"], size: tuple[float, float]
) -> tuple[Float[np.ndarray, "boxes 4"], tuple[float, float]]:
    """From a photo's stored pixels, of this size, if its metadata gives it a quarter turn."""
    orientation = _opened(image).getexif().get(ExifTags.Base.Orientation, 1)
    if orientation not in _MIRRORED_AFTER_TRANSPOSING:
        return boxes, size
    corners, turned = boxes.reshape(-1, 2, 2)[..., ::-1], (size[1], size[0])
    corners = np.where(_MIRRORED_AFTER_TRANSPOSING[orientation], turned - corners, corners)
    return np.sort(corners, axis=1).reshape(-1, 4), turned


def encoded(image: PageImage | None, file_format: str = "BMP") -> bytes:
    """The image as a file's bytes, without loss; empty for no image. BMP is the fastest."""
    if image is None or isinstance(image, bytes):
        return image or b""
    file = io.BytesIO()
    upright(image).save(file, file_format, compress_level=1)
    return file.getvalue()


def stored(image: PageImage | None) -> bytes | None:
    """For a dataset: a file's own bytes, or else a PNG, in grey if the page has no colour.

    A PDF's page becomes a JPEG, since a PNG takes several times as long to write as it to draw.
    """
    if image is None or isinstance(image, bytes):
        return image
    if isinstance(image, LazyImage) and not image.is_exact:
        image.draw().save(file := io.BytesIO(), "JPEG", quality=_STORED_QUALITY)
        return file.getvalue()
    page = upright(image)
    grey = page.convert("L")
    return encoded(grey if grey.convert(page.mode) == page else page, "PNG")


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
