"""The load-denoise-save pipeline, and its application to every scan in a directory tree."""
