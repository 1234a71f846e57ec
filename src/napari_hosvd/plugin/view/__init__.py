"""The canvas: orientation, panels and overlays."""
