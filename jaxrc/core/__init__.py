"""The system interface, the data set, the rollout that every run goes through, and evaluation."""

from ._chunks import even_chunks, most_rows, most_scanned_rows
from ._closed_loop import (
    ClosedLoop,
    TeacherForced,
    fed_first,
    forecast_after,
    forecasts,
    in_input_order,
    loop_order,
    run_loop,
)
from ._compiled import has_kernel
from ._data import (
    Dataset,
    Padded,
    Split,
    as_batch,
    as_dataset,
    as_share,
    as_unlabelled,
    checking_pair,
    is_listed,
    is_pair,
    join_series,
    positions_in,
)
from ._derivatives import batch_first, with_derivatives
from ._drive import drive, run_chunk
from ._evaluate import ORIGINS, Evaluation, Metric, rows_ahead, spread_origins
from ._lanes import boundary_gap, interleave, lane_count
from ._loop_checks import (
    as_loop,
    check_closable,
    check_forecast,
    check_history,
    check_one_step,
    deviation,
)
from ._loops import resume, run_steps
from ._memoryless import (
    IGNORED,
    LinearReadout,
    ModuleReadout,
    Scaling,
    as_scaling,
    has_variation,
    standard_moments,
)
from ._prepare import FitOptions, FitResult, Solve
from ._recurrence import AbstractRecurrence, State, sizes, system_dtype
from ._restart import as_one_series
from ._rollout import (
    PADDED_BLOCK,
    Chunk,
    in_chunks,
    last_state,
    rollout,
    run,
    run_outputs,
    scan_chunks,
    scan_padded,
)
from ._scan import scan, settle_state
from ._stacks import pick, stack, structure
from ._states import Copies, WithState, states_at
from ._subclasses import as_built_in, recast
from ._system import (
    AbstractSystem,
    System,
    as_floats,
    as_inputs,
    as_step_input,
    assemble,
    check_solvable,
    check_system,
    has_fit_hook,
    parts_of,
)
from ._traits import (
    Count,
    Groups,
    Step,
    Traits,
    bound_check,
    check_inputs,
    network_of,
    normal_form,
    rounding_gain,
    run_whole,
    schema_of,
    step_lanes,
    step_one,
    traits,
)
from ._warnings import warn_if_nonfinite, warn_if_transposed
from ._wrapper import AbstractWrapper
