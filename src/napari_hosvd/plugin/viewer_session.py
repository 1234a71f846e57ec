"""The session of each viewer."""

import weakref

from napari import Viewer

from napari_hosvd.model.inputs import unwrap_proxy
from napari_hosvd.plugin.export import ExportMixin
from napari_hosvd.plugin.figure_export import FigureExportMixin
from napari_hosvd.plugin.opening import OpeningMixin
from napari_hosvd.plugin.series_maps import SeriesMapMixin
from napari_hosvd.plugin.steps import StepsMixin


class ViewerSession(
    OpeningMixin,
    StepsMixin,
    ExportMixin,
    FigureExportMixin,
    SeriesMapMixin,
):
    """The state that a viewer's docks show, and every action that they offer."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        self.select_default_source()


_SESSIONS: weakref.WeakKeyDictionary[Viewer, ViewerSession] = weakref.WeakKeyDictionary()


def session(viewer: Viewer) -> ViewerSession:
    """Return the state that the docks of `viewer` show. They follow every change to it.

    Parameters
    ----------
    viewer : napari.Viewer
        Each viewer has one session, which is created on first use.

    Returns
    -------
    ViewerSession

    Examples
    --------
    >>> state = nh.session(viewer)
    >>> state.source = viewer.add_image(np.random.default_rng(0).random((20, 30, 30)))
    >>> state.ranks = (5, 6, 7)
    >>> state.wait().ranks
    (5, 6, 7)
    """
    viewer = unwrap_proxy(viewer)
    if viewer not in _SESSIONS:
        _SESSIONS[viewer] = ViewerSession(viewer)
    return _SESSIONS[viewer]
