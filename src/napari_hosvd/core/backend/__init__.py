"""Tensors, devices, threads and matrix products, in memory and on disk."""
