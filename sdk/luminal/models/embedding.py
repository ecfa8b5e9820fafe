"""From a BERT-family or sentence-transformers folder to a bundle that embeds texts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from luminal import nn
from luminal.bundle import TOKENIZER, Bundle, EmbeddingTask
from luminal.errors import UnsupportedError
from luminal.graph import Graph
from luminal.ir.dims import dim
from luminal.ir.dtypes import DType
from luminal.models import bert, sentence
from luminal.models.folder import Folder
from luminal.models.tokenizer import TokenizerConfig, tokenizer_asset
from luminal.tensor.tensor import Tensor

MAX_TOKENS = 16384
MAX_ROWS = 2048

_AFTER_POOLING = {"Dense": sentence.dense, "Normalize": sentence.normalize}
_ENCODER_ONLY = ("Model", "ForMaskedLM", "ForPreTraining")


class _Listed(BaseModel):
    """An entry of `modules.json`."""

    path: str
    type: str

    @property
    def kind(self) -> str:
        """The class alone if it is one of the library's, which have moved between releases."""
        ours = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if ours else self.type


class _PipelineConfig(BaseModel):
    """`config_sentence_transformers.json`."""

    model_type: Literal["SentenceTransformer"] = "SentenceTransformer"
    default_prompt_name: None = None
    truncate_dim: PositiveInt | None = None


class _Method(BaseModel, extra="forbid"):
    method: Literal["forward"]
    method_output_name: Literal["last_hidden_state"]


class _EncoderConfig(BaseModel, extra="forbid"):
    """`sentence_bert_config.json`."""

    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction"] = "feature-extraction"
    modality_config: dict[Literal["text"], _Method] = {}
    module_output_name: Literal["token_embeddings"] = "token_embeddings"
    unpad_inputs: bool | None = None
    model_args: dict[str, object] = Field(default={}, max_length=0)
    tokenizer_args: dict[str, object] = Field(default={}, max_length=0)
    config_args: dict[str, object] = Field(default={}, max_length=0)


def embedding_bundle(root: Folder, weights: DType | None) -> Bundle:
    pipeline = root.settings("config_sentence_transformers.json", _PipelineConfig, optional=True)
    folder, pooling, head = _modules(root, weights)
    config = folder.settings("config.json", bert.Config)
    for architecture in config.architectures or ():
        if not architecture.endswith(_ENCODER_ONLY):
            raise UnsupportedError(
                f"{root.name} is a {architecture}; Luminal loads encoders as embedding models, "
                "and would lose its head."
            )
    encoding = _encoder_config(folder)
    tokenizing = folder.settings("tokenizer_config.json", TokenizerConfig, optional=True)
    tokenizer = tokenizer_asset(folder, tokenizing, lowercase=encoding.do_lower_case)
    encoder = bert.Bert(config)
    folder.fill(encoder, bert.encoder_weights(folder.tensors()), weights)

    places = config.max_position_embeddings - config.first_position
    longest = int(min(encoding.max_seq_length or tokenizing.model_max_length, places))
    graph = Graph(root.name)
    ids = graph.input("input_ids", (dim("tokens", 1, max(MAX_TOKENS, longest)),), DType.INT32)
    batch = graph.pack("tokens", dim("rows", 1, MAX_ROWS), longest)
    head(pooling(encoder(ids, batch), batch))[:, : pipeline.truncate_dim].retrieve("embeddings")
    task = EmbeddingTask(config.vocab_size)
    return replace(graph.bundle(), task=task, assets={TOKENIZER: tokenizer})


def _modules(
    root: Folder, weights: DType | None
) -> tuple[Folder, sentence.Pooling, Callable[[Tensor], Tensor]]:
    """The encoder's folder, its pooling, and what follows. A bare encoder is pooled by the mean."""
    if not root.has("modules.json"):
        return root, sentence.Pooling(), nn.Sequential()
    listed = root.settings("modules.json", list[_Listed])
    kinds = [module.kind for module in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= _AFTER_POOLING.keys():
        raise UnsupportedError(
            f"{root.name} has the modules {', '.join(kinds)}; Luminal takes a Transformer, a "
            f"Pooling, and then any of {' and '.join(_AFTER_POOLING)}."
        )
    encoder, pooling, *rest = (root.within(module.path) for module in listed)
    steps = (_AFTER_POOLING[kind](at, weights) for kind, at in zip(kinds[2:], rest, strict=True))
    return encoder, pooling.settings("config.json", sentence.Pooling), nn.Sequential(*steps)


def _encoder_config(folder: Folder) -> _EncoderConfig:
    """Early releases named the file after the model's family."""
    for family in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta"):
        if folder.has(file := f"sentence_{family}_config.json"):
            return folder.settings(file, _EncoderConfig)
    return _EncoderConfig()
