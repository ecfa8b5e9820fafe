"""From the folder of a BERT-family sequence classifier or cross-encoder to a bundle."""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from luminal import nn
from luminal.bundle import Bundle, ClassificationTask
from luminal.errors import FormatError
from luminal.ir.dtypes import Array, DType
from luminal.models import bert
from luminal.models.folder import Folder
from luminal.models.text import Encoding, TextGraph, listed_modules
from luminal.nn import functional as F
from luminal.tensor.tensor import Tensor

_Activation: TypeAlias = Literal[
    "torch.nn.modules.linear.Identity",
    "torch.nn.modules.activation.Sigmoid",
    "torch.nn.modules.activation.Tanh",
    None,
]
_MAX_LABELS = 1 << 20

# Each head is a dense layer, an activation and a projection, on a text's first token.
_HEADS: Mapping[str, tuple[str, Callable[[Tensor], Tensor], str]] = {
    "bert": ("pooler.dense", F.tanh, "classifier"),
    "distilbert": ("pre_classifier", F.relu, "classifier"),
    "electra": ("classifier.dense", F.gelu, "classifier.out_proj"),
}
_ROBERTA_HEAD = ("classifier.dense", F.tanh, "classifier.out_proj")


class _Architectures(BaseModel):
    architectures: list[str] | None = None


class _Pipeline(BaseModel):
    """`config_sentence_transformers.json`, and what release 4 kept inside `config.json`."""

    activation_fn: _Activation = None
    default_prompt_name: None = None


class _Config(bert.Config):
    id2label: dict[int, str] | None = Field(default=None, min_length=1)
    num_labels: int = Field(default=2, gt=0, le=_MAX_LABELS)
    problem_type: str | None = None
    sentence_transformers: _Pipeline = _Pipeline()
    sbert_ce_default_activation_function: _Activation = None


class _Encoding(Encoding):
    transformer_task: Literal["sequence-classification"] = "sequence-classification"
    module_output_name: Literal["scores"] = "scores"


def is_classifier(root: Folder) -> bool:
    """A classifier that sentence-transformers pools is an embedding model with a spare head."""
    if [module.kind for module in listed_modules(root)] not in ([], ["Transformer"]):
        return False
    architectures = root.settings("config.json", _Architectures).architectures or ()
    return any(name.endswith("ForSequenceClassification") for name in architectures)


def classifier_bundle(folder: Folder, weights: DType | None) -> Bundle:
    config = folder.settings("config.json", _Config)
    pipeline = folder.settings("config_sentence_transformers.json", _Pipeline, optional=True)
    labels = _labels(folder, config)
    graph = TextGraph(folder.name, folder, config, _Encoding)
    segments = graph.input("token_type_ids", graph.ids.shape, DType.INT32)

    checkpoint, encoder = folder.tensors(), bert.Bert(config)
    folder.fill(encoder, bert.encoder_weights(checkpoint), weights)
    dense, activation, projection = _HEADS.get(config.model_type, _ROBERTA_HEAD)
    head = nn.Sequential(
        nn.Linear(config.width, config.width), activation, nn.Linear(config.width, len(labels))
    )
    folder.fill(head, _head_weights(checkpoint, {dense: "0", projection: "2"}), weights)

    marked = config.type_vocab_size > 1 and graph.tokenizing.marks_segments
    states = encoder(graph.ids, graph.batch, segments if marked else None)
    logits = head(states.index_select(0, graph.batch.starts))
    _scores(logits, config, pipeline).retrieve("scores")
    logits.retrieve("logits")
    return graph.bundle_for(ClassificationTask(config.vocab_size, labels))


def _labels(folder: Folder, config: _Config) -> tuple[str, ...]:
    named = config.id2label or {n: f"LABEL_{n}" for n in range(config.num_labels)}
    if sorted(named) != list(range(len(named))):
        raise FormatError(f"id2label in {folder.name}/config.json must count from 0, with no gap.")
    return tuple(named[number] for number in sorted(named))


def _head_weights(checkpoint: Mapping[str, Array], layers: Mapping[str, str]) -> dict[str, Array]:
    weights = {}
    for name, tensor in checkpoint.items():
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if layer in layers:
            weights[f"{layers[layer]}.{part}"] = tensor
    return weights


def _scores(logits: Tensor, config: _Config, pipeline: _Pipeline) -> Tensor:
    """A cross-encoder names its activation. Otherwise, as transformers' pipeline chooses it."""
    named = (
        pipeline.activation_fn
        or config.sentence_transformers.activation_fn
        or config.sbert_ce_default_activation_function
    )
    alone = logits.size(1) == 1
    if named is not None and alone:
        steps = {"Identity": logits, "Sigmoid": logits.sigmoid(), "Tanh": logits.tanh()}
        return steps[named.rpartition(".")[2]]
    if config.problem_type == "regression":
        return logits
    independent = alone or config.problem_type == "multi_label_classification"
    return logits.sigmoid() if independent else logits.softmax(1)
