"""Bias and variance as functions of the Tucker ranks."""
