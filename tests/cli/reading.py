import numpy as np

from jaxrc.cli._arguments import parse
from jaxrc.cli._data import for_fitting, open_table


def read(path, *arguments):
    """What `jaxrc fit` would train on."""
    options = parse(["fit", str(path), *arguments])
    return for_fitting(open_table(options.file, options), options, np.dtype("float64"))
