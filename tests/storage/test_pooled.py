"""The parts of `auto.classifier`'s models. Never regenerate the files in `version_*`."""

from pathlib import Path

import numpy as np

import jaxrc

HERE = Path(__file__).parent
WAVES = [np.sin(speed * np.arange(20)) for speed in (0.3, 1.5, 0.4, 1.4)]


def test_a_pooled_classifier_gives_the_scores_that_it_gave():
    scores = jaxrc.load(HERE / "version_2/pooled.npz").scores(WAVES)
    expected = np.load(HERE / "version_2/expected_pooled.npz")["scores"]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_centres_give_their_radial_basis_and_their_distances():
    """Both have the centres 0, 1 and 3, of which the last two are of the second class."""
    outputs = jaxrc.load(HERE / "version_1/centres.npz")([2.5])[0]
    np.testing.assert_allclose(outputs, [*np.exp([-6.25, -2.25, -0.25]), -2.5, -0.5], 1e-5)
