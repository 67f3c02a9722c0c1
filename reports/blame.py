"""Why a device drifts, and what the drift follows."""

from collections.abc import Mapping, Sequence
from typing import Any

from reports.model import DeviceReport

HEALTHY_ULP = 4  # of a whole activation formula, on a good maths library


def cause(aspect: str, dtype: str, probes: Mapping[str, Any]) -> str:
    """What the probes support, or nothing."""
    if aspect == "denormals":
        return f"it flushes {dtype} denormals to zero" if probes.get(f"{dtype} flushes denormals") else ""
    if aspect != "sums":
        ulps = probes.get(f"{aspect} ULP") or 0
        return f"its {aspect} is up to {ulps:g} ULP off" if ulps > HEALTHY_ULP else ""
    causes = []
    if dtype == "F32" and (bits := probes.get("F32 input bits") or 24) < 24:
        causes.append(f"it keeps {bits} of the 24 bits of its inputs")
    if (bits := probes.get(f"{dtype} accumulator bits") or 24) < 24:
        causes.append(f"its accumulator holds {bits} bits")
    if not causes and (mode := probes.get(f"{dtype} rounding")) not in (None, "nearest"):
        causes.append(f"its rounding is {mode}")
    return " and ".join(causes)


def scope(affected: Sequence[DeviceReport], unaffected: Sequence[DeviceReport]) -> str:
    if not unaffected:
        return "it follows every device" if len(affected) > 1 else "there is no peer to compare with"
    setups = {(_model(device), _driver(device)) for device in affected}
    drivers = ", ".join(sorted({driver for _, driver in setups}))
    if any((_model(device), _driver(device)) in setups for device in unaffected):
        boards = ", ".join(sorted({device.id.partition("/")[0] for device in affected}))
        return f"it follows the board ({boards}): others of the same model and driver do not drift"
    if {_model(device) for device in unaffected} & {model for model, _ in setups}:
        return f"it follows the driver version ({drivers}): the same model with another does not drift"
    models = ", ".join(sorted({model for model, _ in setups}))
    return f"it follows the model or its driver ({models}): other models do not drift"


def _model(device: DeviceReport) -> str:
    return device.id.partition("/")[2]


def _driver(device: DeviceReport) -> str:
    return device.identity.get("driver", "unknown")
