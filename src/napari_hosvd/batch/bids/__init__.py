"""BIDS input datasets, and the derivative datasets that a batch writes."""
