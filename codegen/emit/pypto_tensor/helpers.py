"""What a generated kernel composes because PyPTO 0.2.0 lacks it, as source, by name."""

from tiledsl.ir.formulas import ERF_SETTLED, LOG_ERF_GAP, TANH, TANH_SMALL

HELPERS = {
    "_divmod": '''\
def _divmod(a, b):
    """Flooring division of scalars, and its remainder. Both are 0 where `b` is."""
    divisor = b + (b == 0)
    rest = (a % divisor + divisor) % divisor
    return (a - rest) // divisor * (b != 0), rest''',
    "_number": """\
def _number(value):  # a run-time integer as a tensor, byte by byte: PyPTO's interpreter gives 0 for `full` of it
    ones, total = pypto.full([1, 256], 1.0, pypto.DT_FP32), pypto.full([1, 1], -(2**31), pypto.DT_INT32)
    for place in range(4):
        byte = pypto.sum(pypto.tril(ones, (value + 2**31) // 256**place % 256 - 1), 1, keepdim=True)
        total = total + pypto.cast(byte, pypto.DT_INT32) * 256**place
    return total""",
    "_exceeds": '''\
def _exceeds(a, b):
    """Not 0 exactly where one int32 is above another. Comparisons take only floats, which would round them."""
    return pypto.cast(pypto.maximum(a, b) - b, pypto.DT_FP32)''',
    "_choose": '''\
def _choose(flags, a, b):
    """`where` for int32, with 1.0 or 0.0 as the condition."""
    return (a - b) * pypto.cast(flags, pypto.DT_INT32) + b''',
    "_nearest": '''\
def _nearest(values, low, high):
    """The nearest even integer between the limits, as a float. NaN gives 0."""
    numbers = pypto.where(pypto.eq(values, values), values, 0.0)
    return pypto.round(pypto.minimum(pypto.maximum(numbers, low), high))''',
    "_to_int32": '''\
def _to_int32(values):
    """Saturates. No float is the largest int32, so what reaches it gets the rest added."""
    rest = pypto.cast(pypto.where(pypto.ge(values, 2.0**31), 127.0, 0.0), pypto.DT_INT32)
    return pypto.cast(_nearest(values, -(2.0**31), 2.0**31 - 128), pypto.DT_INT32) + rest''',
    "_wrapped": '''\
def _wrapped(values, low):
    """Whole floats, wrapped into the 256 numbers from `low`."""
    return values - pypto.floor((values - low) / 256.0) * 256.0''',
    "_winners": '''\
def _winners(fold, values, dim):
    """1.0 at each NaN along `dim`, or else at the values that `fold` picks."""
    nans = pypto.where(pypto.eq(values, values), 0.0, 1.0)
    best = pypto.where(pypto.eq(values, fold(values, dim, keepdim=True)), 1.0, 0.0)
    return pypto.maximum(nans, best - pypto.amax(nans, dim, keepdim=True))''',
    "_sigmoid": '''\
def _sigmoid(x):
    """PyPTO's own loses the valid shape."""
    small = pypto.exp(-pypto.abs(x))
    return pypto.where(pypto.lt(x, 0.0), small, 1.0) / (small + 1.0)''',
    "_log1p": '''\
def _log1p(x):
    """PyPTO's own gives NaN for infinity."""
    return pypto.where(pypto.gt(x, 2.0**30), pypto.log(x), pypto.log1p(x))''',
    "_polynomial": """\
def _polynomial(x, coefficients):
    total = x * coefficients[0] + coefficients[1]
    for power in range(2, len(coefficients)):
        total = total * x + coefficients[power]
    return total""",
    "_tanh": f"""\
def _tanh(x):
    near = x * _polynomial(x * x, {TANH})
    far = _sigmoid(x * 2.0) * 2.0 - 1.0
    return pypto.where(pypto.lt(pypto.abs(x), {TANH_SMALL}), near, far)""",
    "_erf": f"""\
def _erf(x):
    near = pypto.where(pypto.gt(x, {ERF_SETTLED}), {ERF_SETTLED}, x)
    near = pypto.where(pypto.lt(x, -{ERF_SETTLED}), -{ERF_SETTLED}, near)
    size = pypto.abs(near)
    first = _polynomial(size, {LOG_ERF_GAP[0]})
    second = _polynomial(size, {LOG_ERF_GAP[1]})
    return near / (size + pypto.exp(first * second))""",
}


def helpers_of(text: str) -> list[str]:
    """The definitions that a text needs, and those that they need."""
    called = [source for name, source in HELPERS.items() if f"{name}(" in text]
    return [source for name, source in HELPERS.items() if any(f"{name}(" in each for each in called)]
