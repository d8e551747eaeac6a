"""The fields that files hold for each of jaxrc's classes, and the attributes that they fill.

Saved files hold the names in `LAYOUTS`: add to them, never change them. A class is free to change
as long as the `save` and `load` of its layout convert.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
    LinearSystem,
    Model,
    Noisy,
    Parallel,
    ProjectedSystem,
    RandomFeatures,
    SigSAS,
    Squares,
    StateAffine,
    VolterraKernel,
)
from ..linalg import Banded, BlockDiagonal, Cycle, Dense, Diagonal, FixedDegree, Shift, Transposed
from ..training import Classifier, ModelSpace

Fields = dict[str, Any]


class Layout(NamedTuple):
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


LAYOUTS = {
    "jaxrc.Banded": Layout(Banded, "diagonals"),
    "jaxrc.BlockDiagonal": Layout(BlockDiagonal, "blocks"),
    "jaxrc.Cycle": Layout(Cycle, "weights"),
    "jaxrc.Dense": Layout(Dense, "matrix"),
    "jaxrc.Diagonal": Layout(Diagonal, "weights"),
    "jaxrc.FixedDegree": Layout(FixedDegree, "indices values columns"),
    "jaxrc.Shift": Layout(Shift, "weights stride"),
    "jaxrc.Transposed": Layout(Transposed, "operator"),
    "jaxrc.BarronReservoir": Layout(BarronReservoir, "network features reads"),
    "jaxrc.ESN": Layout(ESN, "A B bias leak E e x0 activation"),
    "jaxrc.Ensemble": Layout(Ensemble, "stacks places"),
    "jaxrc.LinearReadout": Layout(LinearReadout, "weights intercept penalty"),
    "jaxrc.LinearSystem": Layout(LinearSystem, "A B C D bias offset x0 reads"),
    "jaxrc.Model": Layout(
        Model, "scaling reservoir readout status", added={"input_names": 2, "output_names": 2}
    ),
    "jaxrc.ModuleReadout": Layout(ModuleReadout, "module input_size output_size"),
    "jaxrc.ProjectedSystem": Layout(ProjectedSystem, "system encoder decoder mean x0"),
    "jaxrc.RandomFeatures": Layout(RandomFeatures, "weights bias activation"),
    "jaxrc.Scaling": Layout(Scaling, "shift scale"),
    "jaxrc.StateAffine": Layout(StateAffine, "A b C offset x0 powers input_bound"),
    "jaxrc.VolterraKernel": Layout(VolterraKernel, "gain decay anchors starts input_bound"),
    "jaxrc.Chain": Layout(Chain, "systems"),
    "jaxrc.Concat": Layout(Concat, "systems"),
    "jaxrc.Identity": Layout(Identity, "input_size"),
    "jaxrc.Squares": Layout(Squares, "input_size alternate"),
    "jaxrc.Parallel": Layout(
        Parallel, "local groups overlap periodic shared stacked input_size output_size"
    ),
    "jaxrc.Noisy": Layout(Noisy, "system scale"),
    "jaxrc.Feedback": Layout(Feedback, "system scaling readout"),
    "jaxrc.DelayLine": Layout(DelayLine, "x0 input_size delays stride"),
    "jaxrc.NVAR": Layout(NVAR, "line degrees"),
    "jaxrc.Classifier": Layout(
        Classifier, "model readout temperature model_space classes representation washout"
    ),
    "jaxrc.ModelSpace": Layout(ModelSpace, "components penalty"),
    "jaxrc.SigSAS": Layout(SigSAS, "decay delays powers input_bound"),
    "jaxrc.ES2N": Layout(ES2N, "network rotation proximity"),
    "jaxrc.DiagonalReservoir": Layout(DiagonalReservoir, "real imag B"),
    "jaxrc.ContinuousESN": Layout(ContinuousESN, "network time_constant tolerance"),
    "jaxrc.barron.Functional": Layout(Functional, "weights past fade current bias decay spread"),
}


def layout_of(cls: type) -> Layout | None:
    """The layout of exactly this class, if it is one of jaxrc's."""
    return next((layout for layout in LAYOUTS.values() if layout.cls is cls), None)
