"""Tensor completion, and the detection of slices that need it."""
