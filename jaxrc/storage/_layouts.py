"""The fields that files hold for each of jaxrc's classes, and the attributes that they fill.

Saved files hold the names in `LAYOUTS`: add to them, never change them. A class is free to change
as long as the `save` and `load` of its layout convert.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..auto import Direct, Forecaster, Loop
from ..barron import Functional
from ..core import LinearReadout, ModuleReadout, Scaling
from ..families import (
    ES2N,
    ESN,
    NVAR,
    BarronReservoir,
    Chain,
    Concat,
    ContinuousESN,
    DelayLine,
    DiagonalReservoir,
    Ensemble,
    Feedback,
    Identity,
    LinearCore,
    LinearSystem,
    Model,
    NearestNeighbor,
    Noisy,
    Parallel,
    ProjectedSystem,
    RadialBasis,
    RandomFeatures,
    SigSAS,
    Squares,
    StateAffine,
    VolterraKernel,
)
from ..linalg import Banded, BlockDiagonal, Cycle, Dense, Diagonal, FixedDegree, Shift, Transposed
from ..training import Classifier, ModelSpace, Pooling

Fields = dict[str, Any]


class SavedClass(NamedTuple):
    """How the instances of one class are saved."""

    cls: type
    fields: str
    """The names that every file holds, between spaces."""
    added: Mapping[str, int] = {}
    """Later names, with the format version of each. One whose value is `None` is left out."""
    save: Callable[[Fields], Fields] = dict
    """From attributes to saved fields, where they differ. It passes on any that a subclass adds."""
    load: Callable[[Fields], Fields] = dict
    """The inverse of `save`."""

    def to_file(self, attributes: Fields) -> Fields:
        """The saved fields for these attributes."""
        fields = self.save(attributes).items()
        return {name: x for name, x in fields if x is not None or name not in self.added}

    def from_file(self, saved: Fields) -> Fields:
        """The attributes for these saved fields."""
        return self.load(saved | {name: None for name in self.added if name not in saved})


def _with_private(cls: type, public: str, private: str) -> SavedClass:
    """The attributes of the `private` fields begin with an underscore."""
    return SavedClass(
        cls,
        f"{public} {private}",
        save=lambda fields: {name.lstrip("_"): x for name, x in fields.items()},
        load=lambda fields: {
            "_" * (name in private.split()) + name: x for name, x in fields.items()
        },
    )


LAYOUTS = {
    "jaxrc.Banded": SavedClass(Banded, "diagonals"),
    "jaxrc.BlockDiagonal": SavedClass(BlockDiagonal, "blocks"),
    "jaxrc.Cycle": SavedClass(Cycle, "weights"),
    "jaxrc.Dense": SavedClass(Dense, "matrix"),
    "jaxrc.Diagonal": SavedClass(Diagonal, "weights"),
    "jaxrc.FixedDegree": SavedClass(FixedDegree, "indices values columns"),
    "jaxrc.Shift": SavedClass(Shift, "weights stride"),
    "jaxrc.Transposed": SavedClass(Transposed, "operator"),
    "jaxrc.BarronReservoir": SavedClass(BarronReservoir, "network features reads"),
    "jaxrc.ESN": SavedClass(ESN, "A B bias leak E e x0 activation"),
    "jaxrc.Ensemble": SavedClass(Ensemble, "stacks places"),
    "jaxrc.LinearCore": SavedClass(LinearCore, "linear activation"),
    "jaxrc.LinearReadout": SavedClass(LinearReadout, "weights intercept penalty"),
    "jaxrc.LinearSystem": SavedClass(LinearSystem, "A B C D bias offset x0 reads"),
    "jaxrc.Model": SavedClass(
        Model, "scaling reservoir readout status", added={"input_names": 2, "output_names": 2}
    ),
    "jaxrc.ModuleReadout": SavedClass(ModuleReadout, "module input_size output_size"),
    "jaxrc.ProjectedSystem": SavedClass(ProjectedSystem, "system encoder decoder mean x0"),
    "jaxrc.RandomFeatures": SavedClass(RandomFeatures, "weights bias activation"),
    "jaxrc.Scaling": SavedClass(Scaling, "shift scale"),
    "jaxrc.StateAffine": SavedClass(StateAffine, "A b C offset x0 powers input_bound"),
    "jaxrc.VolterraKernel": SavedClass(VolterraKernel, "gain decay anchors starts input_bound"),
    "jaxrc.Chain": SavedClass(Chain, "systems"),
    "jaxrc.Concat": SavedClass(Concat, "systems"),
    "jaxrc.Identity": SavedClass(Identity, "input_size"),
    "jaxrc.Squares": SavedClass(Squares, "input_size alternate"),
    "jaxrc.Parallel": SavedClass(
        Parallel, "local groups overlap periodic shared stacked input_size output_size"
    ),
    "jaxrc.Noisy": SavedClass(Noisy, "system scale"),
    "jaxrc.Feedback": SavedClass(Feedback, "system scaling readout"),
    "jaxrc.DelayLine": SavedClass(DelayLine, "x0 input_size delays stride"),
    "jaxrc.NVAR": SavedClass(NVAR, "line degrees"),
    "jaxrc.Classifier": SavedClass(
        Classifier,
        "model readout temperature model_space classes representation washout",
        added={"pooling": 2},
    ),
    "jaxrc.Pooling": _with_private(
        Pooling, "rates statistics segments differences backwards", "scaling levels"
    ),
    "jaxrc.RadialBasis": SavedClass(RadialBasis, "centres"),
    "jaxrc.NearestNeighbor": SavedClass(NearestNeighbor, "centres members"),
    "jaxrc.ModelSpace": SavedClass(ModelSpace, "components penalty"),
    "jaxrc.SigSAS": SavedClass(SigSAS, "decay delays powers input_bound"),
    "jaxrc.ES2N": SavedClass(ES2N, "network rotation proximity"),
    "jaxrc.DiagonalReservoir": SavedClass(DiagonalReservoir, "real imag B"),
    "jaxrc.ContinuousESN": SavedClass(ContinuousESN, "network time_constant tolerance"),
    "jaxrc.auto.Forecaster": _with_private(
        Forecaster,
        "horizon period method names known_names series_name",
        "step members known_moments lowest spread quantiles freedom",
    ),
    "jaxrc.auto.Direct": SavedClass(
        Direct, "base fill lags known_lags degree joint floor scale reservoir thresholds weights"
    ),
    "jaxrc.auto.Loop": SavedClass(Loop, "model shift scale low high"),
    "jaxrc.barron.Functional": SavedClass(
        Functional, "weights past fade current bias decay spread"
    ),
}


def layout_of(cls: type) -> SavedClass | None:
    """The layout of exactly this class, if it is one of jaxrc's."""
    return next((layout for layout in LAYOUTS.values() if layout.cls is cls), None)
