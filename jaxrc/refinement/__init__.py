"""Levenberg-Marquardt on the free run of a small network, on the host in float64."""

from ._activation import activate
from ._descent import MOST_WEIGHTS, Descent, race, with_readout
from ._from_rest import gap_from_rest, settling_rows, with_restarts
from ._network import SmallNetwork, count_weights, random_network
from ._objective import (
    REST_STEPS,
    Errors,
    Objective,
    Role,
    at_rest,
    free_run,
    on_host,
    resting_input,
    resting_state,
    rests,
)
from ._scaling import well_scaled
