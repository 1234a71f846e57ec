"""The `napari-hosvd` command."""
