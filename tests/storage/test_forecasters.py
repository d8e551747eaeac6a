"""Forecasters in files. Never regenerate `version_1/forecaster.npz`."""

import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import jaxrc

FILE = Path(__file__).parent / "version_1/forecaster.npz"
STEPS = np.arange(303)
KNOWN = np.cos(STEPS**2)
SERIES = np.where(STEPS % 17, 5 + np.sin(STEPS) + STEPS / 100 + KNOWN, np.nan)[:300]


def results(model):
    return np.hstack([model.predict(SERIES, KNOWN), *model.interval(SERIES, KNOWN, 0.8)])


def test_a_file_gives_the_forecast_that_it_gave(dtype):
    """It holds a ridge with logs, regimes and a reservoir, seasonal smoothing, and a loop."""
    model = jaxrc.load(FILE)
    assert (model.names, model.known_names, model.series_name) == (("y",), ("$k\n",), "shop")
    expected = np.load(FILE.with_name("expected_forecaster.npz"))["results"]
    np.testing.assert_allclose(results(model), expected, rtol=1e-4)


def test_a_fitted_forecaster_comes_back_the_same(tmp_path):
    model = jaxrc.auto.forecaster(SERIES, 3, known=KNOWN, budget=0).model
    for own in (model, jaxrc.load(FILE)):
        jaxrc.save(path := tmp_path / "model.npz", own)
        loaded = jaxrc.load(path)
        assert repr(loaded) == repr(own)
        np.testing.assert_array_equal(results(loaded), results(own))


@pytest.mark.parametrize(
    "member, field, value",
    [
        (None, "horizon", 10**12),
        (None, "period", 0),
        (None, "members", {"tuple": []}),
        (None, "names", {"tuple": ["a", "b"]}),
        (0, "lags", 10**12),
        (0, "base", "median"),
        (0, "weights", None),
        (0, "joint", True),
        (1, "known_lags", 10**12),
        (2, "model", None),
    ],
)
def test_parts_that_do_not_fit_are_damage(member, field, value, tmp_path):
    with zipfile.ZipFile(FILE) as old, zipfile.ZipFile(path := tmp_path / "bad.npz", "w") as new:
        header = json.loads(old.read("jaxrc.json"))
        fields = header["system"]["fields"]
        (fields if member is None else fields["members"]["tuple"][member]["fields"])[field] = value
        for name in old.namelist():
            new.writestr(name, json.dumps(header) if name == "jaxrc.json" else old.read(name))
    with pytest.raises(ValueError, match="is damaged: its"):
        jaxrc.load(path)


def test_an_unsound_forecaster_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="Cannot save"):
        jaxrc.save(tmp_path / "bad.npz", dataclasses.replace(jaxrc.load(FILE), horizon=4))
    assert not list(tmp_path.iterdir())
