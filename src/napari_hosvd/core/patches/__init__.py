"""Patch-wise HOSVD."""
