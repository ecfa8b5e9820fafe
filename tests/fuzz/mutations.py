"""Small changes to a JSON value. Most keep its grammar, so that they reach the later checks."""

import copy

NUMBERS = [
    *(0, 1, 2, 3, 7, 16, 17, 32, 255, 1024, 65_536, 10**6, -1, -2),
    *(sign * 2**bits + by for bits in (31, 32, 56, 63, 64) for by in (-1, 0) for sign in (1, -1)),
]
ODD = [
    *(None, True, False, [], {}, [[]], [None], [0], {"": 0}, 0.5, -0.0, 1e308, 1e-320, 10**400),
    *(float("nan"), float("inf"), "", "\0", "\ud800", "é", "..", "/", "../x", "<b>", "x" * 2000),
]


def places(value):
    """Each container within `value`, with each of its keys."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict | list):
            for key in part if isinstance(part, dict) else range(len(part)):
                yield part, key
                pending.append(part[key])


def mutate(value, rng, words=()):
    """Change `value` in place, a few times. `words` are more values that may go anywhere."""
    found = list(places(value))
    for _ in range(rng.choice((1, 1, 1, 2, 3)) if found else 0):
        (part, key), (other, other_key) = rng.choice(found), rng.choice(found)
        if rng.random() < 0.6:  # What stands under the same key elsewhere is likely to fit.
            other, other_key = rng.choice([place for place in found if place[1] == key] or found)
        try:
            _change(part, key, copy.deepcopy(other[other_key]), rng, words)
        except LookupError:  # An earlier change removed it.
            continue


def _change(part, key, borrowed, rng, words):
    old, roll = part[key], rng.random()
    if roll < 0.07:
        del part[key]
    elif roll < 0.14 and isinstance(part, list):
        part.insert(key, rng.choice((borrowed, copy.deepcopy(old))))
    elif roll < 0.14:
        part[rng.choice([x for x in (*ODD, *words) if isinstance(x, str)])] = part.pop(key)
    elif roll < 0.25:
        part[key] = copy.deepcopy(rng.choice(ODD))
    elif roll < 0.7 and type(old) is int:
        part[key] = rng.choice((old - 1, old + 1, old * 2, *rng.sample(NUMBERS, 3)))
    elif roll < 0.8 and words:
        alike = [word for word in words if type(word) is type(old)]
        part[key] = copy.deepcopy(rng.choice(alike if alike and roll < 0.65 else words))
    else:
        part[key] = borrowed
