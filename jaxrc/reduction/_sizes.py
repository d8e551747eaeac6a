"""The order in which sizes are searched, for whichever of them the user left open."""

import math

from ..families import ESN
from ._basis import Basis
from ._cores import CoreBuilder
from ._goal import Goal
from ._log import Log, describe_size
from ._neurons import NetworkBuilder
from ._result import Choice
from ._search import SizeSearch, Trial, smallest
from ._validator import Validator

# A task that needs more neurons than this for each state wants precision, which neurons that
# serve the outputs give at far smaller sizes.
_NEURONS_PER_STATE = 4
# The most weights of a linear core in a search, and the size by which it must show promise.
_MOST_SEARCHED, _TELLING_STATES = 1000, 8


def choose_reservoir(
    basis: Basis,
    builder: NetworkBuilder | None,
    cores: CoreBuilder | None,
    network: ESN | None,
    goal: Goal,
    log: Log,
    states: int | None,
    neurons: int | None,
    validator: Validator,
) -> tuple[Choice | None, str | None]:
    """The winner among projections and networks, if any, and what the user must be warned of."""
    # A refinement changes the coordinates, to which a lifted readout is tied.
    search = SizeSearch(
        validator, basis, builder, None if validator.needs_lift else cores, goal, log
    )
    winner = _choose_size(search, len(basis.mean), basis.order, network, states, neurons)
    if winner is None:
        best = search.closest()
        size = best and describe_size(best.states, best.neurons)
        hint = f" For the closest, of {size}, {goal.describe(best.score)}." if best else ""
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
    reservoir, coordinates = search.started(winner)
    size = describe_size(winner.states, winner.neurons)
    return Choice(
        reservoir, validator.readout, winner.method, size, winner.score, coordinates
    ), note


def _choose_size(
    search: SizeSearch,
    size: int,
    order: int,
    network: ESN | None,
    states: int | None,
    neurons: int | None,
) -> Trial | None:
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


def _choose_projection(search: SizeSearch, size: int, states: int | None) -> Trial | None:
    if states is not None:
        return search.projection(states)
    return search.smallest_projection(size - 1) if size else None


def _choose_network(
    search: SizeSearch, network: ESN, states: int | None, neurons: int | None
) -> Trial | None:
    size, most = network.state_size, network.size - 1
    if states is not None and neurons is not None:
        return _given_network(search, states, neurons)
    if (found := _smallest_core(search, size, most, states, neurons)) is not None:
        return search.refined(found.states, found.neurons or 0, fully=True)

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


def _given_network(search: SizeSearch, states: int, neurons: int) -> Trial | None:
    """One-step fits get their full effort only where they are in the running."""
    first = search.network(states, neurons, 1)
    if search.has_room_for_outputs(states) and search.lacks_precision(first):
        first = search.with_outputs(states, neurons)
    best = search.refined(states, neurons, fully=True) or first
    if best.is_refined and (search.passes(best) or best.error < first.error - abs(first.error) / 2):
        return best
    return search.best_network(states, neurons, given=True)


def _smallest_core(
    search: SizeSearch, most_states: int, most_neurons: int, states: int | None, neurons: int | None
) -> Trial | None:
    """A passing network with a linear core: the fewest states, and then the fewest neurons."""
    if (cores := search.cores) is None:
        return None
    found: list[Trial] = []
    hopeless: list[Trial] = []

    def passes(n: int, m: int) -> bool:
        if hopeless or cores.weights(n, m) > _MOST_SEARCHED or not (trial := search.refined(n, m)):
            return False
        found.extend([trial] * search.passes(trial))
        if not found and n >= _TELLING_STATES and search.is_hopeless(trial):
            hopeless.append(trial)
        return search.passes(trial)

    def suited(n: int) -> int:
        return neurons or min(2 * n + 4, most_neurons)

    if states is None:
        sizes = range(1, min(most_states, neurons or most_neurons) + 1)
        most = max((n for n in sizes if cores.weights(n, suited(n)) <= _MOST_SEARCHED), default=0)
        smallest(lambda n: passes(n, suited(n)), 4, most, 1 / 4)
    else:
        smallest(
            lambda k: passes(states, states + k), states + 4, min(32, most_neurons - states), 1
        )
    if found and neurons is None:
        n, hidden = found[-1].states, (found[-1].neurons or 0) - found[-1].states
        while hidden and passes(n, n + (hidden := hidden // 2)):
            pass
    return found[-1] if found else None


def _fewest_neurons(search: SizeSearch, states: int, most: int, given: bool) -> Trial | None:
    few = min(most, _NEURONS_PER_STATE * states)
    return (
        search.fewest_neurons(states, few)
        or search.smallest_with_outputs(
            states if given else None, None, states, most if given else few
        )
        or search.fewest_neurons(states, most)
    )
