import numpy as np

from jaxrc.core import Dataset


def held_rows(targets, washout=0, share=0.2, shortest=1):
    """Those that a reduction of one series validates on."""
    used = ~np.isnan(targets).any(1) & (np.arange(len(targets)) >= washout)
    return Dataset(targets, targets, used).stretches(share, shortest)
