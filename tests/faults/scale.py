"""The campaign's seed and size. `python3 dev.py faults` runs the long form, and the tests the short one."""

import os

SEED = int(os.environ.get("SEGUE_FAULTS_SEED", "0"))
LONG = os.environ.get("SEGUE_FAULTS") == "long"


def size(short, long):
    return long if LONG else short
