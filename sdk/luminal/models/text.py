"""What every text model starts with: a tokenizer, and a graph over a packed batch of its ids."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from luminal.bundle import TOKENIZER, Bundle, Task
from luminal.graph import Graph
from luminal.ir.dims import dim
from luminal.ir.dtypes import DType
from luminal.models import bert
from luminal.models.folder import Folder
from luminal.models.tokenizer import TokenizerConfig, tokenizer_asset

MAX_TOKENS = 16384
MAX_TOKENS_WITH_BIAS = 2048  # MPNet holds a bias for every pair of tokens in a batch.
MAX_ROWS = 2048


class Listed(BaseModel):
    """An entry of `modules.json`."""

    path: str
    type: str

    @property
    def kind(self) -> str:
        """The class alone if it is one of the library's, which have moved between releases."""
        ours = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if ours else self.type


def listed_modules(root: Folder) -> list[Listed]:
    """The steps of a sentence-transformers model. A plain transformers model has none."""
    return root.settings("modules.json", list[Listed]) if root.has("modules.json") else []


class _Method(BaseModel, extra="forbid"):
    method: Literal["forward"]
    method_output_name: Literal["last_hidden_state", "logits"]


class Encoding(BaseModel, extra="forbid"):
    """`sentence_bert_config.json`. Each task adds the settings that it fixes."""

    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    modality_config: dict[Literal["text"], _Method] = {}
    unpad_inputs: bool | None = None
    model_args: dict[str, object] = Field(default={}, max_length=0)
    tokenizer_args: dict[str, object] = Field(default={}, max_length=0)
    config_args: dict[str, object] = Field(default={}, max_length=0)


class TextGraph(Graph):
    """A graph that takes `input_ids` and `offsets`, and no longer a text than the model does."""

    def __init__(
        self, name: str, folder: Folder, config: bert.Config, schema: type[Encoding]
    ) -> None:
        super().__init__(name)
        encoding = _encoding(folder, schema)
        self.tokenizing = folder.settings("tokenizer_config.json", TokenizerConfig, optional=True)
        self._tokenizer = tokenizer_asset(folder, self.tokenizing, lowercase=encoding.do_lower_case)
        places = config.max_position_embeddings - config.first_position
        longest = int(min(encoding.max_seq_length or self.tokenizing.model_max_length, places))
        most = MAX_TOKENS_WITH_BIAS if config.model_type == "mpnet" else MAX_TOKENS
        tokens = dim("tokens", 1, max(most, longest))
        self.ids = self.input("input_ids", (tokens,), DType.INT32)
        self.batch = self.pack(tokens, dim("rows", 1, MAX_ROWS), longest)

    def bundle_for(self, task: Task) -> Bundle:
        return replace(self.bundle(), task=task, assets={TOKENIZER: self._tokenizer})


def _encoding(folder: Folder, schema: type[Encoding]) -> Encoding:
    """Early releases named the file after the model's family."""
    for family in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta"):
        if folder.has(file := f"sentence_{family}_config.json"):
            return folder.settings(file, schema)
    return schema()
