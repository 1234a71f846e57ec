"""Progress bars on the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from napari_hosvd.progress import Progress

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@contextmanager
def show_progress(title: str) -> Iterator[Progress]:
    """Yield a progress callback. It draws only on a terminal, so that logs stay readable."""
    from tqdm import tqdm

    with tqdm(desc=title, bar_format=_BAR_FORMAT, leave=False, disable=None) as bar:

        def update_bar(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update_bar
