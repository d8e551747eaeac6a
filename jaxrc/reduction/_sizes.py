"""The order in which sizes are searched, for whichever of them the user left open."""

import math

from ..families import ESN
from ._search import Candidate, Search

# A task that needs more neurons than this for each state wants precision, which neurons that
# serve the outputs give at far smaller sizes.
_NEURONS_PER_STATE = 4


def choose_size(
    search: Search,
    size: int,
    order: int,
    network: ESN | None,
    states: int | None,
    neurons: int | None,
) -> Candidate | None:
    """The winner for an original of `size` states, `order` of which matter."""
    whole = network is None or neurons == network.size
    if network is None or whole or (order == 0 and states is neurons is None):
        winner = _choose_projection(search, size, states)
    else:
        winner = _choose_network(search, network, states, neurons)
    if winner is not None:
        return winner
    # None passed the search's stricter test, so the smallest within the tolerance will do.
    projections = whole or neurons is None
    smaller = [c for c in search.acceptable() if c.neurons or (projections and c.states < size)]
    return min(smaller, key=lambda c: (c.neurons or math.inf, c.states), default=None)


def _choose_projection(search: Search, size: int, states: int | None) -> Candidate | None:
    if states is not None:
        return search.projection(states)
    return search.smallest_projection(size - 1) if size else None


def _choose_network(
    search: Search, network: ESN, states: int | None, neurons: int | None
) -> Candidate | None:
    size, most = network.state_size, network.size - 1
    if states is not None and neurons is not None:
        return search.best_network(states, neurons, given=True)

    if states is not None:
        found, projection = _fewest_neurons(search, states, most, given=True), None
        if found is None and states < size and search.passes(search.projection(states)):
            projection = search.projection(states)
    else:
        # Half of the tolerance is left for the neurons where the states can do with the rest.
        projection = search.smallest_projection(size, 0.5) or search.smallest_projection(size)
        if neurons is not None:
            guess = min(projection.states if projection else size, neurons)
            found, projection = search.fitting_states(neurons, guess, size), None
            found = found or search.smallest_with_outputs(None, neurons, size, neurons)
        elif projection is None:
            return None
        else:
            found = _fewest_neurons(search, projection.states, most, given=False)
    if found is not None and found.neurons is not None:
        return found if found.holds_outputs else search.best_network(found.states, found.neurons)
    return projection if projection is not None and projection.states < size else None


def _fewest_neurons(search: Search, states: int, most: int, given: bool) -> Candidate | None:
    few = min(most, _NEURONS_PER_STATE * states)
    return (
        search.fewest_neurons(states, few)
        or search.smallest_with_outputs(
            states if given else None, None, states, most if given else few
        )
        or search.fewest_neurons(states, most)
    )
