"""Arrays in, arrays out: no napari, no Qt, no files."""
