"""The order in which sizes are searched, for whichever of them the user left open."""

import math

from ..families import ESN
from ._basis import Basis
from ._goal import Goal, candidate_bar
from ._neurons import NetworkBuilder
from ._result import Choice
from ._search import Candidate, SizeSearch, describe
from ._validator import Validator

# A task that needs more neurons than this for each state wants precision, which neurons that
# serve the outputs give at far smaller sizes.
_NEURONS_PER_STATE = 4


def choose_reservoir(
    basis: Basis,
    builder: NetworkBuilder | None,
    network: ESN | None,
    goal: Goal,
    states: int | None,
    neurons: int | None,
    validator: Validator,
) -> tuple[Choice | None, str | None]:
    """The winner among projections and networks, if any, and what the user must be warned of."""
    with candidate_bar(goal) as show:
        search = SizeSearch(validator, basis, builder, goal, show)
        winner = _choose_size(search, len(basis.mean), basis.order, network, states, neurons)
    if winner is None:
        best = search.closest()
        hint = (
            f" For the closest, of {describe(best)}, {goal.describe(best.error)}." if best else ""
        )
        return None, (
            f"No smaller model stays within {goal.limit}, so the original is returned.{hint} "
            "Raise `tolerance`, or give both `states` and `neurons`."
        )
    note = None
    if network is None:
        note = (
            "The reduced model has fewer states but is no faster, since each step still evaluates "
            "the original: neurons are selected only for an ESN with one leak."
        )
    elif winner.neurons is None and winner.states and neurons is None:
        note = (
            "The reduced model has fewer states but is no faster: no network of fewer neurons "
            "met the tolerance."
        )
    coordinates = search.coordinates(winner)
    size = describe(winner)
    return Choice(winner.reservoir, validator.readout, size, winner.error, coordinates), note


def _choose_size(
    search: SizeSearch,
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


def _choose_projection(search: SizeSearch, size: int, states: int | None) -> Candidate | None:
    if states is not None:
        return search.projection(states)
    return search.smallest_projection(size - 1) if size else None


def _choose_network(
    search: SizeSearch, network: ESN, states: int | None, neurons: int | None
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


def _fewest_neurons(search: SizeSearch, states: int, most: int, given: bool) -> Candidate | None:
    few = min(most, _NEURONS_PER_STATE * states)
    return (
        search.fewest_neurons(states, few)
        or search.smallest_with_outputs(
            states if given else None, None, states, most if given else few
        )
        or search.fewest_neurons(states, most)
    )
