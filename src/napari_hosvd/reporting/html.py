"""Self-contained HTML pages from the templates of this package."""

import base64
import io
import os
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2
from PIL.Image import Image

from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.reporting.figures import BLUE_WHITE_RED, Tile, render_scaled_tile, render_tile
from napari_hosvd.version import __version__

_THUMBNAIL_SIZE = 112  # pixels


def write_page(path: Path, template_name: str, **context: object) -> None:
    """Render a template with `context`, whose strings are escaped, and write it atomically."""
    page = _create_environment().get_template(template_name).render(context)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _encode_tile(tile: Tile) -> str:
    """Return `tile` as the data URI of a lossless image."""
    return _encode_image(render_tile(tile), "png", compress_level=1)


def _encode_thumbnail(tile: Tile) -> str:
    """Return `tile` as the data URI of a small JPEG image, for a page of thousands of them."""
    return _encode_image(render_scaled_tile(tile, _THUMBNAIL_SIZE), "jpeg")


def _encode_image(image: Image, format_name: str, **options: int) -> str:
    stream = io.BytesIO()
    image.save(stream, format_name, **options)
    return f"data:image/{format_name};base64,{base64.b64encode(stream.getvalue()).decode()}"


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("napari_hosvd.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "encode_tile": _encode_tile,
        "encode_thumbnail": _encode_thumbnail,
        "quote_path": lambda path: quote(os.fsencode(path)),
    }
    environment.globals |= {"version": __version__, "diverging_colors": BLUE_WHITE_RED.tolist()}
    return environment
