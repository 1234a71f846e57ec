"""Denoising complex images after removing their phase."""
