"""Fitting, forecasting and classifying. The public names are exported from `jaxrc` itself."""

from ._calibration import FOLDS, calibrate, error_rate, fold_of, interleaving, log_loss
from ._classifier import Classifier
from ._classify import as_examples, bare_model, fit_classifier, pooled_classifier, represent
from ._fit import check_variation, fit, fit_readout, report, scale_inputs
from ._forecast import forecast
from ._groups import Layout, lane_width, lay_out
from ._kernel import regress_on_kernel
from ._labels import Labels
from ._lane_statistics import STATISTICS
from ._plasticity import intrinsic_plasticity
from ._pooling import Pooling, fit_pooling, pool
from ._regress import Statistics, add_chunk, empty_statistics, regress, solve
from ._representations import AbstractSummary, ModelSpace, as_summary, summarise
from ._sequences import Sequences, as_sequences, is_table
from ._train import train
