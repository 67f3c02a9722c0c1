"""Convolution through Fourier transforms."""

from dataclasses import replace
from typing import ClassVar

from property_tests.case import Case
from property_tests.knobs import Knob, Settings
from property_tests.operators.convolution import Convolution
from property_tests.precision import Precision
from property_tests.spec import Spec
from property_tests.weighted import WEIGHTS_KNOB

KERNEL = Knob({1: 3, 2: 3, 3: 6, 4: 3, 5: 6, 6: 2, 7: 6, 8: 2, 9: 4, 11: 2, 13: 1})
PLAIN = dict.fromkeys(("groups", "stride_y", "stride_x", "dilation_y", "dilation_x"), 1)


class FourierConvolution(Convolution):
    ops: ClassVar = {"FFTConvolutionLayer": 1.5}
    dtypes: ClassVar = dict(Spec.dtypes)
    own_knobs: ClassVar = {
        name: KERNEL if name.startswith("kernel") else knob
        for name, knob in Convolution.own_knobs.items()
        if name not in WEIGHTS_KNOB
    }

    def aim(self, settings: Settings) -> Settings:
        return super().aim(settings) | ({} if settings["beyond_method"] else PLAIN)

    def promised(self, case: Case, backend: str) -> bool:
        return self.measure(case).items() >= PLAIN.items() and Spec.promised(self, case, backend)

    def relevant(self, case: Case, precision: Precision) -> Precision:
        return replace(super().relevant(case, precision), fft=True, winograd=False)
