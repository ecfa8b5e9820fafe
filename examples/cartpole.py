"""Learn to balance a pole, with the policy, the environment and the update in one compiled graph.

The cart and pole are those of Barto, Sutton and Anderson (1983), under CartPole-v1's rules. The
method is REINFORCE (Williams, 1992).
"""

import math
from pathlib import Path

import numpy as np
import typer

import luminal as lm
from luminal import nn

EPISODES, STEPS, UPDATES = 100, 500, 150
GRAVITY, FORCE, MASS, POLE_MASS, HALF_POLE, TICK = 9.8, 10.0, 1.1, 0.1, 0.5, 0.02


def advance(world: lm.Tensor, right: lm.Tensor) -> lm.Tensor:
    _, speed, angle, spin = world.unbind(-1)
    sin, cos = angle.sin(), angle.cos()
    push = (lm.where(right, FORCE, -FORCE) + POLE_MASS * HALF_POLE * spin**2 * sin) / MASS
    tilt = (GRAVITY * sin - cos * push) / (HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / MASS))
    drift = push - POLE_MASS * HALF_POLE * tilt * cos / MASS
    return world + TICK * lm.stack([speed, drift, spin, tilt], -1)


def lesson(net: nn.Module) -> lm.Graph:
    """One call plays whole episodes side by side, and then learns from them."""
    graph = lm.Graph()
    policy = lm.optim.trainable(graph, net)
    noise = graph.input("noise", (STEPS, EPISODES))  # Logistic: it pushes right by sigmoid(policy).

    def play(time: lm.Tensor, world: lm.Tensor) -> tuple[lm.Tensor, ...]:
        """An episode that has ended stands still."""
        alive = (world[:, 0].abs() <= 2.4) & (world[:, 2].abs() <= math.radians(12))
        right = policy(world)[:, 0] + noise[time] > 0
        return lm.where(alive[:, None], advance(world, right), world), world, right, alive.float()

    _, worlds, rights, rewards = graph.scan(STEPS, play, graph.input("start", (EPISODES, 4)))
    returns = rewards.sum(0).retrieve("returns")

    # A push is made likelier if its episode went on for longer than the others still going did.
    future = 1 - 0.99 ** (returns - graph.arange(STEPS)[:, None]).relu()
    usual = future.sum(1, keepdim=True) / rewards.sum(1, keepdim=True).clamp(min=1)
    leaning = policy(worlds.detach())[..., 0]
    likelihood = nn.functional.logsigmoid(lm.where(rights, leaning, -leaning))
    loss = -(likelihood * ((future - usual) * rewards).detach()).sum() / returns.detach().sum()
    lm.optim.AdamW(policy, lr=0.03).step(loss)
    return graph


def main(seed: int = 0, output: Path = Path("cartpole.npz")) -> None:
    net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
    net.reset_parameters(seed)
    step, rng = lm.compile(lesson(net), budget=0), np.random.default_rng(seed)
    for update in range(1, UPDATES + 1):
        net.load_state_dict(step.state_dict(), strict=False)  # The policy that is about to play.
        start = rng.uniform(-0.05, 0.05, (EPISODES, 4)).astype(np.float32)
        noise = rng.logistic(size=(STEPS, EPISODES)).astype(np.float32)
        mean = step({"start": start, "noise": noise})["returns"].mean()
        print(f"Update {update}: mean return {mean:.1f} over {EPISODES} episodes")
        if mean >= 495:
            break
    np.savez(output, **net.state_dict())
    print(f"Saved the policy to {output}")


if __name__ == "__main__":
    typer.run(main)
