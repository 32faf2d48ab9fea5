"""`schema`: the job file's JSON Schema."""

import json


def command() -> None:
    """Print the job file's JSON Schema, for editors."""
    from ..jobs.config.schema import job_schema

    print(json.dumps(job_schema(), indent=1))
