"""Simulated targets, which cost almost no time to open or run. They compute with the reference."""

import json
import os
import time
from pathlib import Path

from property_tests import Status
from property_tests.estimate import Estimate
from property_tests.operators import SPECS


class Board:
    """Takes `seconds` over each case for as long as the file or folder `brake` exists."""

    def __init__(self, seconds=0.0, brake="/"):
        self.seconds, self.brake = seconds, Path(brake)

    def identity(self):
        return {"pid": os.getpid(), "cwd": os.path.realpath("."), "environment": json.dumps(dict(os.environ))}

    def validate(self, case):
        time.sleep(self.seconds * self.brake.exists())
        flaw = SPECS[case.op].flaw(case)
        return Status.invalid(flaw) if flaw else Status.ok()

    def configure(self, case, tensors):
        spec = SPECS[case.op]
        if flaw := spec.flaw(case):
            raise ValueError(flaw)

        def run():
            inputs = {name: Estimate.exactly(tensors[name]) for name in spec.inputs if name in tensors}
            for name, output in spec.reference(case, inputs, spec.default_precision(case)).items():
                tensors[name][...] = output.value.reshape(tensors[name].shape)

        return run


class Crashing(Board):
    def validate(self, case):
        os.abort()
