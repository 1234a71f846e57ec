"""Reading and writing scans and results. This package does not import torch."""
