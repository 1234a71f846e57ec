"""Experiments and error analyses built on the denoisers."""
