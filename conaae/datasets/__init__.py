"""Simulated and public data sets."""

from conaae.datasets.public import cite_pbmc, scicar_a549, snare_cortex
from conaae.datasets.simulation import simulate

__all__ = ["cite_pbmc", "scicar_a549", "simulate", "snare_cortex"]
