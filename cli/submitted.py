"""The driver of a submitted job, which the cluster runs in the folder that `submit` sent."""

import os
import sys

from ..jobs import submit_bundle
from .main import main

if __name__ == "__main__":
    submit_bundle.unpack()
    sys.argv[1:1] = ["run", submit_bundle.JOB_FILE, "--address", os.environ.get("RAY_ADDRESS", "auto")]
    main()
