"""From a BERT-family or sentence-transformers folder to a bundle that embeds texts."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, PositiveInt

from luminal import nn
from luminal.bundle import Bundle, EmbeddingTask
from luminal.errors import UnsupportedError
from luminal.ir.dtypes import DType
from luminal.models import bert, sentence
from luminal.models.folder import Folder
from luminal.models.text import Encoding, TextGraph, listed_modules
from luminal.tensor.tensor import Tensor

_AFTER_POOLING = {"Dense": sentence.dense, "Normalize": sentence.normalize}
_ENCODER_ONLY = ("Model", "ForMaskedLM", "ForPreTraining")


class _Pipeline(BaseModel):
    """`config_sentence_transformers.json`."""

    model_type: Literal["SentenceTransformer"] = "SentenceTransformer"
    default_prompt_name: None = None
    truncate_dim: PositiveInt | None = None


class _Encoding(Encoding):
    transformer_task: Literal["feature-extraction"] = "feature-extraction"
    module_output_name: Literal["token_embeddings"] = "token_embeddings"


def embedding_bundle(root: Folder, weights: DType | None) -> Bundle:
    pipeline = root.settings("config_sentence_transformers.json", _Pipeline, optional=True)
    folder, pooling, head = _modules(root, weights)
    config = folder.settings("config.json", bert.Config)
    for architecture in config.architectures or ():
        if not architecture.endswith(_ENCODER_ONLY) and not root.has("modules.json"):
            raise UnsupportedError(
                f"{root.name} is a {architecture}. From a folder Luminal loads encoders and "
                "sequence classifiers; import any other head with luminal.from_torch()."
            )
    graph = TextGraph(root.name, folder, config, _Encoding)
    encoder = bert.Bert(config)
    folder.fill(encoder, bert.encoder_weights(folder.tensors()), weights)
    vectors = head(pooling(encoder(graph.ids, graph.batch), graph.batch))
    vectors[:, : pipeline.truncate_dim].retrieve("embeddings")
    return graph.bundle_for(EmbeddingTask(config.vocab_size))


def _modules(
    root: Folder, weights: DType | None
) -> tuple[Folder, sentence.Pooling, Callable[[Tensor], Tensor]]:
    """The encoder's folder, its pooling, and what follows. A bare encoder is pooled by the mean."""
    if not (listed := listed_modules(root)):
        return root, sentence.Pooling(), nn.Sequential()
    kinds = [module.kind for module in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= _AFTER_POOLING.keys():
        raise UnsupportedError(
            f"{root.name} has the modules {', '.join(kinds)}; Luminal takes a Transformer, a "
            f"Pooling, and then any of {' and '.join(_AFTER_POOLING)}."
        )
    encoder, pooling, *rest = (root.within(module.path) for module in listed)
    steps = (_AFTER_POOLING[kind](at, weights) for kind, at in zip(kinds[2:], rest, strict=True))
    return encoder, pooling.settings("config.json", sentence.Pooling), nn.Sequential(*steps)
