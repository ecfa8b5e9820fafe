"""Real models as ONNX files with a dynamic batch, made once and kept in the user's cache folder."""

import os
import warnings
from pathlib import Path

from huggingface_hub import hf_hub_download

IMAGE_MODELS = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}
NAMES = ("minilm", *IMAGE_MODELS)


def onnx_model(name: str) -> Path:
    """The path of one of `NAMES`.

    `minilm` takes `input_ids`, `attention_mask` and `token_type_ids` (int64, batch × length) and
    gives `last_hidden_state`. The others take `pixel_values` (batch × 3 × 224 × 224) and give
    `logits`.
    """
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "luminal" / "onnx" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        _export_classifier(IMAGE_MODELS[name], partial)
        partial.replace(path)
    return path


def _export_classifier(repository: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForImageClassification.from_pretrained(repository)

        def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
            return self.model(pixel_values).logits

    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            Logits().eval(),
            (torch.zeros(2, 3, 224, 224),),
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    exported.save(path, external_data=False)
