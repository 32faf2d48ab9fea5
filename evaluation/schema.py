"""The columns of a prediction, after the cell's keys."""

import pyarrow as pa

from ..tasks.task import TaskType

LOGPROBS = pa.list_(pa.float64())

PREDICTION_SCHEMA = pa.schema(
    [
        ("example_id", pa.string()),
        ("label", pa.string()),
        ("prediction", pa.string()),  # Null where a served model gave no label at all.
        ("logprobs", LOGPROBS),  # An item is null where a server did not report it, or the label was cut off.
        ("demo_ids", pa.list_(pa.string())),
        ("shots_used", pa.int32()),
        ("prompt_tokens", pa.int32()),  # Null for a served model with no tokenizer.
        ("overflowed", pa.bool_()),  # The prompt as selected exceeded the window.
        ("query_shortened", pa.bool_()),  # The query alone exceeded it.
        ("tie", pa.bool_()),
        ("scored_by", pa.string()),  # logprobs, top-logprobs, answer, failed, or cut-off.
    ]
)

_CHOICE_SCHEMA = PREDICTION_SCHEMA.append(pa.field("prediction_length", pa.string()))
"""That is the best option by log-probability per character."""

_REPLY_SCHEMA = pa.schema(
    [
        *map(PREDICTION_SCHEMA.field, ("example_id", "label")),
        ("answers", pa.list_(pa.string())),
        ("reply", pa.string()),
        ("reasoning", pa.string()),  # What the model wrote before its reply. Null if it did not reason.
        ("finish", pa.string()),  # stop, length, refusal or error.
        *map(PREDICTION_SCHEMA.field, ("demo_ids", "shots_used", "prompt_tokens")),
        *map(PREDICTION_SCHEMA.field, ("overflowed", "query_shortened")),
    ]
)
"""grading.py adds the prediction and its grades when a cell is published."""

SCHEMAS: dict[TaskType, pa.Schema] = {
    "classification": PREDICTION_SCHEMA,
    "multiple-choice": _CHOICE_SCHEMA,
    "free-form": _REPLY_SCHEMA,
}


def columns_of(kind: TaskType, served: bool) -> pa.Schema:
    """A served model's predictions also keep the `reply` that each was read from."""
    schema = SCHEMAS[kind]
    return schema.append(_REPLY_SCHEMA.field("reply")) if served and "reply" not in schema.names else schema
