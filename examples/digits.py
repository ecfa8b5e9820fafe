"""Train a convnet on handwritten digits, export it and deploy it. Run `luminal up --detach` first.

The images are the Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI
Machine Learning Repository), as scikit-learn bundles them: pip install scikit-learn
"""

import numpy as np
import typer
from sklearn.datasets import load_digits

import luminal as lm
from luminal import nn

BATCH, EPOCHS = 32, 20


def train(net: nn.Module, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    # One call of this graph is one step: the forward pass, the backward pass and the update.
    graph = lm.Graph()
    learner = lm.optim.trainable(graph, net)
    logits = learner(graph.input("images", (BATCH, 1, 8, 8)))
    loss = nn.functional.cross_entropy(logits, graph.input("labels", (BATCH,), "int64"))
    lm.optim.AdamW(learner, lr=graph.input("rate", ())).step(loss.retrieve("loss"))
    step = lm.compile(graph, budget=0)

    for epoch, rate in enumerate(np.linspace(1e-2, 5e-4, EPOCHS, dtype=np.float32), 1):
        batches = rng.choice(len(images), (len(images) // BATCH, BATCH), replace=False)
        losses = [step({"images": images[i], "labels": labels[i], "rate": rate}) for i in batches]
        print(f"Epoch {epoch}: loss {np.mean([outputs['loss'] for outputs in losses]):.4f}")
    net.load_state_dict(step.state_dict(), strict=False)


def main(seed: int = 0) -> None:
    rng, digits = np.random.default_rng(seed), load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, seen = np.split(rng.permutation(len(images)), [450])

    net = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )
    net.reset_parameters(seed)
    train(net, images[seen], labels[seen], rng)

    # To serve, the weights are constants again, and the batch has any size.
    graph = lm.Graph("digits")
    net(graph.input("images", ("batch", 1, 8, 8))).argmax(-1).retrieve("digit")
    graph.save("digits.lmg")

    with lm.Client() as client:
        endpoint = client.deploy("digits.lmg", budget=0)
        right = endpoint.infer({"images": images[held_out]})["digit"] == labels[held_out]
    print(f"{endpoint.url} read {right.sum()} of {len(right)} held-out digits: {right.mean():.1%}")


if __name__ == "__main__":
    typer.run(main)
