"""A small random Whisper, saved by transformers. It hears a second at a time."""

import json

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
MARKERS = "endoftext startoftranscript en de translate transcribe startofprev nospeech notimestamps"
END, START, ENGLISH, GERMAN, _, TRANSCRIBE, PREVIOUS, SILENCE, UNTIMED = range(256, 265)
POSITIONS = 50
SIZE = UNTIMED + POSITIONS + 2


def save_whisper(folder, multilingual=True, **options):
    """Its weights are large, so that any mistake shows."""
    sizes = {"d_model": 64, "max_source_positions": POSITIONS, "max_target_positions": 48}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 2, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 64}
    ids = {"pad_token_id": END, "bos_token_id": END, "eos_token_id": END}
    config = transformers.WhisperConfig(
        vocab_size=SIZE, decoder_start_token_id=START, **ids | sizes | options
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, float("norm.weight" in name), 1.5 * config.d_model**-0.5)
    model.save_pretrained(folder)
    generation = {"is_multilingual": multilingual, "suppress_tokens": [0, 1]}
    (folder / "generation_config.json").write_text(json.dumps(generation))

    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(BYTES)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in MARKERS.split()])
    tokenizer.add_tokens([AddedToken(f"<|{n / 50:.2f}|>") for n in range(POSITIONS + 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def features(samples, bins):
    """Of int16 samples, by transformers."""
    extractor = transformers.WhisperFeatureExtractor(bins, chunk_length=1)
    return extractor(samples / 2**15, sampling_rate=16_000, return_tensors="pt").input_features


def greedy(model, samples, prompt, count):
    """The likeliest continuation, with no cache and no rules."""
    heard, ids = features(samples, model.config.num_mel_bins), list(prompt)
    with torch.inference_mode():
        for _ in range(count):
            ids.append(
                int(model(heard, decoder_input_ids=torch.tensor([ids])).logits[0, -1].argmax())
            )
    return ids[len(prompt) :]
