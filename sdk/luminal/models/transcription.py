"""From a Whisper checkpoint's folder to a bundle that transcribes speech."""

from collections.abc import Mapping

from pydantic import BaseModel

from luminal.bundle import ENCODER, MAIN, TOKENIZER, Bundle, Markers, TranscriptionTask
from luminal.errors import FormatError, UnsupportedError
from luminal.ir.dtypes import DType
from luminal.models.folder import Folder
from luminal.models.pretrained import Added, Kind
from luminal.models.tokenizer import TokenizerConfig, tokenizer_asset
from luminal.models.whisper import Config, Whisper

_HEADS = {"WhisperForConditionalGeneration", "WhisperModel"}
_OUTPUT_TABLE, _INPUT_TABLE = "proj_out.weight", "decoder.embed_tokens.weight"
_SMALLEST_MULTILINGUAL_VOCABULARY = 51865


class _Generation(BaseModel):
    """`generation_config.json`. Before there was one, these were in `config.json`."""

    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    max_initial_timestamp_index: int | None = None
    is_multilingual: bool | None = None


def is_whisper(folder: Folder) -> bool:
    return folder.settings("config.json", Kind).model_type == "whisper"


def transcription_bundle(folder: Folder, dtype: DType | None) -> Bundle:
    for head in set(folder.settings("config.json", Kind).architectures or ()) - _HEADS:
        raise UnsupportedError(
            f"{folder.name} is a {head}, which does not transcribe; import it with "
            "luminal.from_torch()."
        )
    config = folder.settings("config.json", Config)
    tokenizer = tokenizer_asset(folder, TokenizerConfig(), lowercase=False)
    task = _task(folder, config)
    weights = {name.removeprefix("model."): tensor for name, tensor in folder.tensors().items()}
    if _INPUT_TABLE not in weights and _OUTPUT_TABLE in weights:  # Shared, under its other name.
        weights[_INPUT_TABLE] = weights.pop(_OUTPUT_TABLE)
    folder.fill(model := Whisper(config, tied=_OUTPUT_TABLE not in weights), weights, dtype)
    graphs = {MAIN: model.decoder_graph().program(), ENCODER: model.encoder_graph().program()}
    return Bundle(graphs, task, folder.name, {TOKENIZER: tokenizer})


def _task(folder: Folder, config: Config) -> TranscriptionTask:
    file = "generation_config.json" if folder.has("generation_config.json") else "config.json"
    generation = folder.settings(file, _Generation)
    added = folder.settings(TOKENIZER, Added).added_tokens or ()
    ids = {token.content.strip("<|>"): token.id for token in added}
    markers = _markers(ids, folder.name)
    multilingual = generation.is_multilingual
    if multilingual is None:
        multilingual = config.vocab_size >= _SMALLEST_MULTILINGUAL_VOCABULARY
    # The languages lie between the start and the tasks, of which translating is the first.
    languages = range(markers.start + 1, markers.transcribe - 1) if multilingual else ()
    latest = generation.max_initial_timestamp_index
    return TranscriptionTask(
        config.vocab_size,
        config.max_target_positions,
        config.window_samples,
        markers,
        {code: token for code, token in ids.items() if token in languages},
        tuple(generation.suppress_tokens or ()),
        tuple(generation.begin_suppress_tokens or ()),
        config.max_source_positions if latest is None else latest,
    )


def _markers(ids: Mapping[str, int], model: str) -> Markers:
    def find(*spellings: str) -> int:
        for spelling in ids.keys() & spellings:
            return ids[spelling]
        raise FormatError(
            f"{model}/{TOKENIZER} lacks the token <|{spellings[0]}|>; use Whisper's own tokenizer."
        )

    return Markers(
        end=find("endoftext"),
        start=find("startoftranscript"),
        transcribe=find("transcribe"),
        previous=find("startofprev"),
        silence=find("nospeech", "nocaptions"),
        untimed=find("notimestamps"),
    )
