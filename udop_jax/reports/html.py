"""Fills a template. The page has its pictures inside it, runs no script, and escapes all text."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from udop_jax.folders import new_file


def _data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def write_html(template: str, destination: Path, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("udop_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _data_url
    with new_file(destination) as partial:
        page = environment.get_template(f"{template}.html").render(values)
        partial.write_text(page, "utf-8", errors="replace")  # A file's name may be any bytes.
