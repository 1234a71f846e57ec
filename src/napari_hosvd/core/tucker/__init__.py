"""One-step HOSVD, rank selection and the classical Tucker estimators."""
