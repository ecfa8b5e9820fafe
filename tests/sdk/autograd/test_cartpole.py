"""The example's policy balances a pole in a simulation that shares no code with its graph."""

import numpy as np
import pytest

from tests.scripts import run_example
from tests.selecting import only

CART, POLE, HALF_LENGTH, GRAVITY = 1.0, 0.1, 0.5, 9.8


def episode(weights, rng):
    """CartPole-v1's return. The accelerations solve the equations of motion as a linear system."""
    place, speed, angle, spin = rng.uniform(-0.05, 0.05, 4)
    for steps in range(1, 501):
        hidden = np.tanh(weights["0.weight"] @ [place, speed, angle, spin] + weights["0.bias"])
        (leaning,) = weights["2.weight"] @ hidden + weights["2.bias"]
        force = 10 if rng.random() < 1 / (1 + np.exp(-leaning)) else -10
        sin, cos = np.sin(angle), np.cos(angle)
        inertia = [[CART + POLE, POLE * HALF_LENGTH * cos], [cos, 4 / 3 * HALF_LENGTH]]
        loads = [force + POLE * HALF_LENGTH * spin**2 * sin, GRAVITY * sin]
        along, around = np.linalg.solve(inertia, loads)
        place, speed = place + 0.02 * speed, speed + 0.02 * along
        angle, spin = angle + 0.02 * spin, spin + 0.02 * around
        if abs(place) > 2.4 or abs(angle) > np.radians(12):
            return steps
    return 500


def mean_return(weights):
    rng = np.random.default_rng(1000)
    return np.mean([episode(weights, rng) for _ in range(100)])


@pytest.mark.parametrize("seed", only([0], of=range(8)))
def test_cartpole_is_solved(seed, tmp_path):
    run_example("cartpole", "--seed", seed, "--output", tmp_path / "policy.npz")
    weights = dict(np.load(tmp_path / "policy.npz"))
    assert mean_return(weights) >= 475
    assert mean_return({name: 0 * x for name, x in weights.items()}) < 30
