"""What a `.lmg` file holds: graphs, what they are for, and the data that rides along."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from luminal.ir.program import Program

MAIN = "main"
ENCODER = "encoder"
TOKENIZER = "tokenizer.json"
TEMPLATE = "chat_template.jinja"

SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class TensorTask:
    """Named tensors in, named tensors out."""

    kind: Literal["tensor"] = "tensor"


@dataclass(frozen=True)
class EmbeddingTask:
    """Texts in, one vector each out.

    The main graph is packed. It takes `input_ids` (int32, one per token) and `offsets`, and gives
    `embeddings` (float32, one row per text). The asset `tokenizer.json` makes the ids, special
    tokens included; a text is cut to the packing's `longest`.
    """

    vocabulary: int
    kind: Literal["embedding"] = "embedding"


@dataclass(frozen=True)
class ClassificationTask:
    """Texts or pairs of texts in, a score for each label out. With one label it can rerank.

    The main graph is packed and tokenised as for `EmbeddingTask`, and also takes `token_type_ids`
    (int32, one per token: 0 in a pair's first text, 1 in its second). It gives `logits`, and
    `scores`, which are those after the model's own activation: float32, one row per text or pair.
    """

    vocabulary: int
    labels: tuple[str, ...]
    kind: Literal["classification"] = "classification"


@dataclass(frozen=True)
class ChatTask:
    """Tokens in, the next token out, again and again.

    The main graph is a paged step (see `ir.paging`) that gives `logits`: float32, one row of
    `vocabulary` for each wanted token. The asset `tokenizer.json` makes the ids, and may know fewer
    than `vocabulary`. `chat_template.jinja`, which a base model lacks, turns messages into text.
    """

    vocabulary: int
    context: int
    """The most tokens in one sequence, prompt and reply together."""
    end_tokens: tuple[int, ...]
    """Any of these ends a reply."""
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """Variables of the template, such as `bos_token`."""
    kind: Literal["chat"] = "chat"


@dataclass(frozen=True)
class Markers:
    """The tokens that frame a transcript. Text lies below `end`, and timestamps above `untimed`."""

    end: int
    start: int
    transcribe: int
    previous: int
    """It opens a prompt."""
    silence: int
    untimed: int


@dataclass(frozen=True)
class TranscriptionTask:
    """A window of sound in, and its words out, a token at a time, in Whisper's format.

    The graph `encoder` takes `samples` (float32, mono, at `SAMPLE_RATE`) and gives `source`. The
    main graph is a paged step as for `ChatTask`, which also attends to that source.
    """

    vocabulary: int
    context: int
    window_samples: int
    markers: Markers
    languages: Mapping[str, int]
    """The token of each code. A model with none knows only English."""
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    """Tokens that a transcript never has, and those that it does not begin with."""
    latest_start: int
    """The greatest first timestamp. They count the tokens of the source."""
    kind: Literal["transcription"] = "transcription"


TextTask: TypeAlias = EmbeddingTask | ClassificationTask
GeneratingTask: TypeAlias = ChatTask | TranscriptionTask
Task: TypeAlias = TensorTask | TextTask | GeneratingTask


@dataclass(frozen=True, eq=False)
class Bundle:
    graphs: Mapping[str, Program]
    task: Task = field(default_factory=TensorTask)
    name: str | None = None
    assets: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def main(self) -> Program:
        return self.graphs[MAIN]

    @property
    def encoder(self) -> Program | None:
        """The one other graph that a task may run."""
        return self.graphs[ENCODER] if isinstance(self.task, TranscriptionTask) else None
