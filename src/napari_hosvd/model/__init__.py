"""The state of an interactive denoising session. This package imports no Qt."""
