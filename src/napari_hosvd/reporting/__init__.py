"""Figures, tables and reports. They need no display."""
