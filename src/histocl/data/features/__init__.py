"""Reading feature files and arrays."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from pandas import DataFrame

Features = Union[str, os.PathLike[str], "DataFrame", Mapping[Any, Any]]
"""A folder of feature files, a table with a row for each slide, or ``{slide_id: array}``."""
