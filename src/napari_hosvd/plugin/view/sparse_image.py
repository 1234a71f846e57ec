"""A vispy node for an RGBA image that is mostly transparent."""

import numpy as np
from vispy.gloo import Texture2D, VertexBuffer
from vispy.scene.visuals import create_visual_node
from vispy.visuals import Visual

_VERTEX_SHADER = """
attribute vec2 a_position;
uniform vec2 u_size;
varying vec2 v_texture_position;
void main() {
    v_texture_position = a_position;
    gl_Position = $transform(vec4(a_position * u_size, 0.0, 1.0));
}
"""
_FRAGMENT_SHADER = """
uniform sampler2D u_texture;
varying vec2 v_texture_position;
void main() {
    gl_FragColor = texture2D(u_texture, v_texture_position);
}
"""
# The two triangles of a strip, as (x, index of the top or bottom edge).
_STRIP_VERTICES = ((0, 0), (1, 0), (0, 1), (1, 0), (1, 1), (0, 1))


class SparseImageVisual(Visual):
    """Draws only the rows that have content. Software OpenGL is slow to blend a whole canvas."""

    def __init__(self) -> None:
        super().__init__(_VERTEX_SHADER, _FRAGMENT_SHADER)
        self._draw_mode = "triangles"
        self._texture = Texture2D(shape=(1, 1, 4), interpolation="nearest")
        self._pending_pixels: np.ndarray | None = None
        self._vertices = VertexBuffer(np.zeros((len(_STRIP_VERTICES), 2), np.float32))
        self.shared_program["u_texture"] = self._texture
        self.shared_program["a_position"] = self._vertices
        self.set_gl_state(
            blend=True,
            depth_test=False,
            cull_face=False,
            blend_func=("src_alpha", "one_minus_src_alpha", "one", "one"),
        )

    def set_image(self, pixels: np.ndarray, size: tuple[float, float]) -> None:
        """Display uint8 RGBA `pixels` over this (width, height), starting at the origin."""
        has_content = np.pad(pixels[..., 3].any(axis=1), 1)
        strips = np.flatnonzero(np.diff(has_content)).reshape(-1, 2) / len(pixels)
        vertices = [(x, strip[edge]) for strip in ((0, 0), *strips) for x, edge in _STRIP_VERTICES]
        self._vertices.set_data(np.array(vertices, np.float32))
        self._pending_pixels = pixels
        self.shared_program["u_size"] = size
        self.update()

    def _prepare_transforms(self, view: Visual) -> None:
        view.view_program.vert["transform"] = view.get_transform()

    def _prepare_draw(self, view: Visual) -> bool:
        # vispy queues uploads until the next frame, so those of a hidden canvas would accumulate.
        if self._pending_pixels is not None:
            self._texture.set_data(self._pending_pixels)
            self._pending_pixels = None
        return True


SparseImage = create_visual_node(SparseImageVisual)
