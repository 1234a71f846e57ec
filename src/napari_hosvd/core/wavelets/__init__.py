"""Wavelet smoothing."""
