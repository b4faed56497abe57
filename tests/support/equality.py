"""Equality of IR that holds a NaN."""

import dataclasses


def same(one, other):
    """As `==`, except that a NaN equals a NaN."""
    if one == other or (one != one and other != other):
        return True
    if type(one) is not type(other):
        return False
    if dataclasses.is_dataclass(one):
        return all(same(getattr(one, f.name), getattr(other, f.name)) for f in dataclasses.fields(one) if f.compare)
    return isinstance(one, tuple) and len(one) == len(other) and all(map(same, one, other))
