"""Weights of the second pass. `python -m scripts.refit_wiener` writes this file.

Each term has an intercept, and a slope in the group's effective rank. Both tables minimise the
error on the training volumes, and `LOW_BIAS` penalises bias more.
"""

from napari_hosvd.core.patches.shrinkage import WienerTerms

DEFAULT = WienerTerms(
    pilot_noise=(-1.72, -1.37),
    pilot_cross=(3.36, -0.31),
    pilot_marginal=(0.49, 0.00),
    pilot_elementwise=(0.06, -0.80),
    residual=(-0.13, 0.18),
    residual_marginal=(0.92, 2.08),
    residual_conditional=(-0.80, -2.05),
    mean_signal=(1.30, -1.01),
)

LOW_BIAS = WienerTerms(
    pilot_noise=(-1.68, -1.04),
    pilot_cross=(3.85, -1.02),
    pilot_marginal=(0.46, -0.03),
    pilot_elementwise=(0.03, -0.61),
    residual=(-0.04, 0.21),
    residual_marginal=(1.19, 1.71),
    residual_conditional=(-1.16, -1.76),
    mean_signal=(1.53, -1.59),
)
