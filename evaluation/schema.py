"""The columns of a prediction, after the cell's keys."""

import pyarrow as pa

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

CALIBRATION_COLUMNS = {"contextual": "contextual_logprobs", "domain": "domain_logprobs"}
"""Published where the job asks: the log of the mean label probabilities of the content-free queries."""
