"""Spoils JSON data in the ways that a slip of the hand, or malice, might."""

import copy

NUMBERS = [0, -1, 1, 2, 3, 7, -7, 64, 3000, 10**5, 2**31 - 1, -(2**31) + 1, 2**64, 10**400]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e-320, 2e-38, 1e9, 3e38, 1e300, -1e300, float("nan")]
ODD = [None, True, "", "x", "../x", "\x1b[2J", [], {}, [[]], {"x": 1}, 1.5, 1]
WORDS = ["F32", "F16", "BF16", "S32", "U8", "QASYMM8", "QSYMM8_PER_CHANNEL", "NHWC", "NCHW", "NDHWC"]


def places(data):
    """Each (container, key) in the data, at any depth."""
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def spoilt(data, random):
    """A copy with one value replaced or removed."""
    data = copy.deepcopy(data)
    container, key = random.choice(list(places(data)))
    if random.random() < 0.08:
        del container[key]
    else:
        container[key] = other_than(container[key], random)
    return data


def other_than(value, random):
    if random.random() < 0.1:
        return random.choice(ODD)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice(NUMBERS if isinstance(value, int) else REALS)
    if isinstance(value, list):
        filled = [other_than(value[0], random)] * len(value) if value else [1]
        return random.choice([value[1:], value[:1], [1, *value], value * 2, value * 500, filled, filled])
    return random.choice(WORDS if isinstance(value, str) else ODD)
