"""What a system does, measured without changing it. The public names are exported from `jaxrc`."""

from ._capacity import processing_capacity
from ._doubling import powers_vanish
from ._echo import echo_state_conditions, has_echo_state_property
from ._estimation import estimate_state
from ._factors import Factors, evenly, factorize, hankel_values
from ._forgetting import (
    EchoStateTest,
    Forgetting,
    echo_state_test,
    input_forgetting,
    state_forgetting,
)
from ._gramians import gramian_factors, gramians, hankel_singular_values, is_canonical
from ._kernel import reservoir_kernel
from ._lyapunov import conditional_lyapunov_spectrum, kaplan_yorke_dimension, lyapunov_spectrum
from ._memory import memory_capacity, memory_curve
from ._morphisms import check_channels, morphism_residuals
from ._norms import h2_norm, l1_norm, peak_norm, washout_length
from ._rank import effective_rank
from ._response import frequency_response, impulse_response
from ._rest import linearize
from ._runs import flatten, reservoir_of
from ._stability import spectral_radius
from ._subspaces import reachable_subspace, unobservable_subspace
from ._view import Exact, as_balanceable, as_linear, is_exact
