"""What napari loads: reader, writer, samples and dock widgets."""
