"""Targets for `--target`, most of them with faults. The folder of a test can switch some on and off."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np

from property_tests import Status
from tests.model import Model, Sequential, Truncating, Wide

__all__ = ["Model", "Sequential", "Truncating", "Wide"]


def spoil(tensors):
    tensors["dst"][(-1,) * tensors["dst"].ndim] += 1


def switched_on(name):
    return Path(name).exists()


class Switched(Model):
    def identity(self):
        return {"driver": "r2" if switched_on("new-driver") else "r1"}

    def validate(self, case):
        status = super().validate(case)
        if status and switched_on("declines") and case.params["groups"] > 1:
            return Status.unsupported("no more groups")
        return status

    def dot(self, patches, weights):
        return (Sequential if switched_on("sequential") else Wide).dot(self, patches, weights)

    def after(self, f, tensors):
        if (
            (switched_on("rare") and f["channels"] % 4 == 3 and f["dilation"] > 1)
            or (switched_on("wider") and f["dilation"] > 1)
            or (switched_on("common") and f["stride_x"] > 1)
        ):
            spoil(tensors)


class AlwaysWrong(Model):
    def after(self, f, tensors):
        spoil(tensors)


class Lax(Model):
    def validate(self, case):
        status = super().validate(case)
        return Status.ok() if status.reason in ("channels", "data types") else status


class Flaky(Model):
    def after(self, f, tensors):
        if f["filters"] > 16 and random.random() < 0.2:
            spoil(tensors)


class Crashes(Model):
    def after(self, f, tensors):
        if f["width"] == 13:
            os.kill(os.getpid(), signal.SIGSEGV)
        if f["width"] == 14:
            time.sleep(600)


class Remembers(Model):
    primed = False

    def after(self, f, tensors):
        self.primed |= f["width"] == 13
        if self.primed and f["width"] == 31:
            spoil(tensors)


class FallsIll(Model):
    """From the case of width 13 on, nothing is right, in any process."""

    def after(self, f, tensors):
        if f["width"] == 13:
            Path("ill").touch()
        if switched_on("ill"):
            spoil(tensors)


class KilledOnce(Model):
    def after(self, f, tensors):
        if f["width"] == 13 and not switched_on("killed"):
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


class Chatty(Model):
    def after(self, f, tensors):
        print("noise on standard output")
        os.write(2, b"Invalid read of size 4\n" if f["width"] == 13 else b"\xff warning\n")


class NarrowInputs(Model):
    def dot(self, patches, weights):
        return super().dot((np.ascontiguousarray(patches).view("u4") & 0xFFFFE000).view("f4"), weights)


class Declines(Model):
    def validate(self, case):
        return Status.unsupported("nothing")


def unplugged():
    raise OSError("no board on the bus")


class WearsOut(Model):
    configured = 0

    def configure(self, case, tensors):
        self.configured += 1
        return super().configure(case, tensors)

    def after(self, f, tensors):
        if self.configured > 10:
            spoil(tensors)


class Interrupts(Model):
    """Stops the run that started it, at the first strided case."""

    def after(self, f, tensors):
        if f["stride_x"] > 1 and not switched_on("interrupted"):
            Path("interrupted").touch()
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(60)
