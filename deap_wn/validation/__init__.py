"""Validation of user data and options, shared by all entry points."""

from .conversion import encode_table, to_float_array
from .data import (
    MAX_DATA_MAGNITUDE,
    check_magnitude,
    check_row_order,
    get_used_row_mask,
    normalize_sample_weight,
    validate_inputs,
    validate_sigma,
    validate_target,
)
from .levels import Level, Levels, collect_levels, find_categorical_columns
from .names import (
    check_column_numbering,
    get_column_labels,
    get_column_names,
    resolve_input_names,
    validate_distinct_names,
)
from .options import check_choice, check_count

__all__ = [
    "MAX_DATA_MAGNITUDE",
    "Level",
    "Levels",
    "encode_table",
    "to_float_array",
    "validate_inputs",
    "validate_sigma",
    "validate_target",
    "normalize_sample_weight",
    "check_choice",
    "check_count",
    "check_magnitude",
    "check_column_numbering",
    "check_row_order",
    "get_column_names",
    "validate_distinct_names",
    "resolve_input_names",
    "get_column_labels",
    "find_categorical_columns",
    "collect_levels",
    "get_used_row_mask",
]
