"""The peer that runs on every device."""

import tensorly as tl
from tensorly.decomposition import tucker


def run_tensorly_sweep(tensor, ranks):
    with tl.backend_context("pytorch"):
        return tucker(tensor, rank=list(ranks), n_iter_max=1).to_tensor()
