"""From a PyTorch module to a called endpoint. Run `luminal up --detach` first."""

import numpy as np
import torch

import luminal as lm


class Tagger(torch.nn.Module):
    """Gives each step of a three-channel signal one of four tags."""

    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Conv1d(3, 32, kernel_size=5, padding=2)
        self.norm = torch.nn.LayerNorm(32)
        self.head = torch.nn.Linear(32, 4)

    def forward(self, signal: torch.Tensor) -> dict[str, torch.Tensor]:
        features = torch.nn.functional.gelu(self.features(signal)).transpose(1, 2)
        return {"tags": self.head(self.norm(features)).softmax(-1)}


module = Tagger().eval()

# A named axis is dynamic: the endpoint takes any batch and any length.
example = (torch.zeros(2, 3, 16),)
graph = lm.from_torch(module, example, dynamic_shapes={"signal": {0: "batch", 2: "length"}})

with lm.Client() as client:
    # A budget above 0 is that many seconds of search for faster kernels.
    endpoint = client.deploy(graph, name="tagger", budget=0)
    signal = torch.randn(5, 3, 100)
    outputs = endpoint.infer({"signal": signal.numpy()})
    receipt = client.receipt(outputs.request_id)

difference = np.abs(outputs["tags"] - module(signal)["tags"].detach().numpy()).max()
print(f"{endpoint.url} gave tags of shape {outputs['tags'].shape}.")
print(f"Largest difference from PyTorch: {difference:.1e}")
print(f"Charged {receipt.charge_nanousd} nano-dollars for {receipt.execution_ns:,} ns.")
