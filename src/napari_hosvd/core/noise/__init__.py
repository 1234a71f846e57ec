"""Simulating, measuring and stabilising scanner noise."""
