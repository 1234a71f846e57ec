"""Conversion between volumes, results and napari layers."""
