import numpy as np
import pytest

from jaxrc import plot
from tests.plot.drawn import NAMES, assert_points, labelled, legend

SERIES = np.arange(24.0).reshape(8, 3)


def test_history_ends_before_step_0_and_each_channel_keeps_its_colour(ax):
    predicted, truth = SERIES[3:, :2] + 0.5, SERIES[3:, :2].copy()
    predicted[4] = truth[1] = np.nan
    plot.forecast(predicted, truth, history=SERIES[:3], names=NAMES, ax=ax)
    assert legend(ax) == [*NAMES, "predicted", "truth"]
    for channel, name in enumerate(NAMES):
        colour = labelled(ax, name).get_color()
        own, past, true = (line for line in ax.lines if line.get_color() == colour)
        assert_points(own, range(5), predicted[:, channel])
        assert_points(past, [-3, -2, -1], SERIES[:3, channel])
        assert_points(true, range(5), truth[:, channel])
    ax.figure.draw_without_rendering()


def test_one_channel_names_the_axis(ax):
    plot.forecast([1, 2, 3], names=NAMES[:1], ax=ax)
    assert_points(ax.lines[0], [0, 1, 2], [1, 2, 3])
    assert (ax.get_ylabel(), ax.yaxis.label.get_parse_math()) == (NAMES[0], False)
    assert ax.get_legend() is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_forecast_that_diverges_does_not_flatten_the_truth(ax):
    plot.forecast([1, -1e3, 1e308, -1e308, np.inf], [1, 2, 3, np.nan, 2], ax=ax)
    assert_points(ax.lines[0], range(5), [1, -1e3, np.nan, np.nan, np.nan])
    assert ax.get_ylim() == (-1, 5)


def test_many_channels_keep_a_short_legend(ax):
    assert legend(plot.forecast(np.eye(11), np.eye(11), ax=ax)) == ["predicted", "truth"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": SERIES[1:]}, "`truth` has 7 rows and `predicted` 8"),
        ({"truth": SERIES.T}, r"pass `truth.T`"),
        ({"truth": SERIES[:, 0]}, r"1 channels, expected \(time, 3\)"),
        ({"history": SERIES[:, :2]}, "`history` has 2 channels, expected at least the 3"),
        ({"history": SERIES[:0]}, "`history` is empty"),
        ({"names": NAMES}, "`names` must give 3"),
    ],
)
def test_shapes_that_differ(options, message):
    with pytest.raises(ValueError, match=message):
        plot.forecast(SERIES, **options)


def test_a_value_between_two_gaps_gets_a_marker():
    predicted, truth = plot.forecast(np.arange(6.0), [1, np.nan, 2, 3, np.nan, 4]).lines[:2]
    assert predicted.get_marker() == "None" and truth.get_marker() == "o"
    assert np.flatnonzero(truth.get_markevery()).tolist() == [0, 5]


def test_a_constant_truth_keeps_the_scale_too():
    assert plot.forecast([3.0, 1e20], [3.0, 3.0]).get_ylim() == (0, 6)


def test_a_dated_forecast_is_drawn_at_its_dates_within_its_band(ax):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(SERIES, pd.period_range("1970-01", periods=8, freq="M"), [*"abc"])
    predicted, days = frame[5:][["b", "a"]], [0, 31, 59, 90, 120, 151, 181, 212]
    plot.forecast(predicted, history=frame[:5], interval=(predicted - 1, predicted + 2), ax=ax)
    drawn = [line.get_xydata() for line in ax.get_lines()]
    np.testing.assert_array_equal(drawn[0].T, [days[5:], SERIES[5:, 1]])
    np.testing.assert_array_equal(drawn[2].T, [days[:5], SERIES[:5, 1]])
    corners = set(map(tuple, ax.collections[0].get_paths()[0].vertices))
    assert corners == {(days[k], SERIES[k, 1] + gap) for k in (5, 6, 7) for gap in (-1, 2)}
    assert legend(ax) == ["b", "a", "predicted", "history", "interval"]
    with pytest.raises(ValueError, match="a lower and an upper bound"):
        plot.forecast(predicted, interval=predicted, ax=ax)
