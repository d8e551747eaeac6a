import numpy as np
import pytest

import jaxrc
from tests.oracles import memory_task


@pytest.mark.parametrize("source", ["generated", "santa_fe"])
def test_reservoirpy_weights_give_reservoirpy_answers(source, request):
    nodes = pytest.importorskip("reservoirpy.nodes", reason="ReservoirPy is not installed")
    if source == "generated":
        u, y = memory_task(3000, channels=2)
    else:
        series = request.getfixturevalue("santa_fe")
        u, y = series[:8000], series[1:8001]
    reservoir = nodes.Reservoir(300, lr=0.7, sr=0.8, bias=0.2, input_connectivity=1.0, seed=0)
    states = reservoir.run(u)
    readout = nodes.Ridge(ridge=1e-4).fit(states, y, warmup=200)

    esn = jaxrc.ESN.from_weights(reservoir.W, reservoir.Win, reservoir.bias, leak=0.7)
    model = jaxrc.fit(esn, u, y, readout=jaxrc.Ridge(1e-4), washout=200, standardize=False)
    np.testing.assert_allclose(esn(u), states, rtol=0, atol=1e-10)
    np.testing.assert_allclose(model(u), readout.run(states), rtol=0, atol=1e-6)
