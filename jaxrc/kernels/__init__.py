"""Kernels of our own: arrays in, arrays out. `cpu/` holds the C++, and `pallas` the GPU's."""

from ._library import describe_path, is_available, takes
from ._network import Network, as_network, is_worth_pulling_back, pull_back, run_network, weights_of
from ._primitive import Call, of_some
from ._sensitivities import SPARE_FEATURES, Linearization, propagate
from ._sums import ridge_frame, ridge_solution, ridge_sums
