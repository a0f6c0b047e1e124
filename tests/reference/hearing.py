"""A tiny random Whisper with transformers' tokens, and those of the real ones for recordings."""

import copy
import itertools
import sys
import wave
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.generation.logits_process import WhisperNoSpeechDetection

from common import DATA, WHISPER_BASE, WHISPER_TINY, fresh_folder, write_json
from random_weights import randomise

RATE = 16000
RECORDINGS = Path("/usr/share/pocketsphinx/test/data/librivox")

# A window of 2 s, which fills three pages and a part of a fourth.
ROWS = 100
LETTERS = ["Ġ", *"abcdefghijklmnopqrstuvwxyz", *"0123456789.,<|>"]
LANGUAGES = ["<|en|>", "<|de|>", "<|fr|>", "<|ja|>"]
CONTROLS = ["<|endoftext|>", "<|startoftranscript|>", *LANGUAGES, "<|translate|>", "<|transcribe|>"]
CONTROLS += ["<|startofprev|>", "<|nospeech|>", "<|notimestamps|>"]
TIMESTAMPS = [f"<|{row / 50:.2f}|>" for row in range(ROWS + 1)]
ID = {token: index for index, token in enumerate(LETTERS + CONTROLS + TIMESTAMPS)}

ENGLISH_ONLY = {"is_multilingual": False, "lang_to_id": None, "task_to_id": None}
ENGLISH_ONLY["forced_decoder_ids"] = None

# Each has its samples, inlay's options, and changes to generation_config.json.
CASES: dict[str, tuple[int, dict[str, Any], dict[str, Any]]] = {
    "plain": (16000, {"language": "en"}, {}),
    "german": (16000, {"language": "german"}, {}),
    "detected": (23456, {}, {}),
    "translated": (16000, {"language": "fr", "translate": True}, {}),
    "prompted": (20000, {"prompt": "ada, bo and old lin"}, {}),
    "timed": (32000, {"language": "en", "timestamps": True}, {}),
    "long": (100_070, {}, {}),
    "long-prompted": (70000, {"language": "ja", "prompt": "ada"}, {}),
    "limited": (16000, {"language": "en"}, {"max_new_tokens": 3}),
    "penalised": (16000, {"language": "en"}, {"repetition_penalty": 1.5}),
    "tuned": (16000, {}, {"language": "french", "task": "transcribe"}),
    "forced": (16000, {}, {"forced_decoder_ids": [[1, ID["<|de|>"]], [2, ID["<|translate|>"]]]}),
    "english-only": (16000, {}, ENGLISH_ONLY),
    "taskless": (23456, {}, {"forced_decoder_ids": None}),
}


def sound(samples: int) -> np.ndarray:
    """A rising buzz in bursts. It is made of whole numbers, so any language can make it."""
    index = np.arange(samples, dtype=np.int64)
    return ((index * index // 997 % 200 - 100) * ((index // 3000 + 1) % 3) / 256).astype(np.float32)


def write_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE({letter: ID[letter] for letter in LETTERS}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    # As in the real files, timestamps aren't special.
    tokenizer.add_tokens([AddedToken(token, special=False) for token in TIMESTAMPS])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def generation_keys() -> dict[str, Any]:
    end = ID["<|endoftext|>"]
    return {
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
        "decoder_start_token_id": ID["<|startoftranscript|>"],
        "prev_sot_token_id": ID["<|startofprev|>"],
        "no_timestamps_token_id": ID["<|notimestamps|>"],
        "is_multilingual": True,
        "lang_to_id": {language: ID[language] for language in LANGUAGES},
        "task_to_id": {task: ID[f"<|{task}|>"] for task in ["transcribe", "translate"]},
        "forced_decoder_ids": [[1, None], [2, ID["<|transcribe|>"]]],
        "suppress_tokens": [ID[token] for token in [*"0123456789<|>", *CONTROLS[1:]]],
        "begin_suppress_tokens": [ID["Ġ"], end],
        "max_initial_timestamp_index": 10,
        "max_length": 48,
    }


def tiny_model(seed: int) -> WhisperForConditionalGeneration:
    keys = generation_keys()
    config = WhisperConfig(
        vocab_size=len(ID),
        d_model=32,
        encoder_layers=2,
        encoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_layers=2,
        decoder_attention_heads=2,
        decoder_ffn_dim=96,
        max_source_positions=ROWS,
        max_target_positions=48,
        begin_suppress_tokens=None,
        **{key: keys[key] for key in keys if key.split("_")[0] in {"bos", "eos", "pad", "decoder"}},
    )
    model = WhisperForConditionalGeneration(config).eval()
    randomise(model, seed, 1.6)
    with torch.no_grad():
        table = model.model.decoder.embed_tokens.weight
        # A tied head would otherwise repeat its input, and a timestamp would follow every letter.
        table *= 0.4
        table[ID[TIMESTAMPS[0]] :] *= 0.4
        model.model.encoder.embed_positions.weight.mul_(0.3)
    return model.half().float()


def transcribe(
    model: Any, extractor: Any, audio: np.ndarray, options: dict[str, Any], noise: float = 0
) -> list[dict[str, Any]]:
    """The segments, without any that transformers hears in the padding after a short clip."""
    is_long = len(audio) > extractor.n_samples
    padding = "longest" if is_long else "max_length"
    features = extractor(
        audio, sampling_rate=RATE, truncation=False, padding=padding, return_tensors="pt"
    ).input_features
    features += noise * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    output = model.generate(
        features,
        generation_config=copy.deepcopy(model.generation_config),
        language=options.get("language"),
        task="translate" if options.get("translate") else None,
        return_timestamps=options.get("timestamps", is_long),
        prompt_ids=options.get("prompt_ids"),
        return_segments=True,
    )
    seconds = len(audio) / RATE
    return [
        {
            "start": round(min(float(segment["start"]), seconds), 6),
            "end": round(min(float(segment["end"]), seconds), 6),
            "tokens": segment["tokens"].tolist(),
        }
        for segment in output["segments"][0]
    ]


def prompt_ids(prompt: str) -> torch.Tensor:
    spelled = ["<|startofprev|>", *f" {prompt}".replace(" ", "Ġ")]
    return torch.tensor([ID[token] for token in spelled])


def prompted_no_speech(model: Any, extractor: Any) -> float:
    """The probability that `generate` holds against `no_speech_threshold`."""
    samples, options, _ = CASES["prompted"]
    model.generation_config = GenerationConfig(**generation_keys())
    features = extractor(sound(samples), sampling_rate=RATE, return_tensors="pt").input_features
    detection = WhisperNoSpeechDetection
    with mock.patch.object(
        detection, "__call__", autospec=True, side_effect=detection.__call__
    ) as spy:
        model.generate(
            features,
            prompt_ids=prompt_ids(options["prompt"]),
            no_speech_threshold=1.0,
            logprob_threshold=-100.0,
            temperature=0.0,
        )
    return float(spy.call_args.args[0].no_speech_prob[0])


def tiny_case(model: Any, extractor: Any, name: str) -> dict[str, Any] | None:
    """`None` if rounding could change the tokens, or if transformers goes on into the padding."""
    samples, options, changes = CASES[name]
    keys = {key: value for key, value in (generation_keys() | changes).items() if value is not None}
    model.generation_config = GenerationConfig(**keys)
    given = dict(options)
    if prompt := options.get("prompt"):
        given["prompt_ids"] = prompt_ids(prompt)
    segments = transcribe(model, extractor, sound(samples), given)
    if samples < 32000 and (len(segments) > 1 or max(segments[0]["tokens"]) >= ID[TIMESTAMPS[0]]):
        return None
    if any(
        segments != transcribe(model, extractor, sound(samples), given, noise)
        for noise in [2e-3, -2e-3]
    ):
        return None
    for segment in segments:
        letters = [LETTERS[token] for token in segment["tokens"] if token < len(LETTERS)]
        segment["text"] = "".join(letters).replace("Ġ", " ")
    return {
        "name": name,
        "samples": samples,
        "options": options,
        "generation": changes,
        "segments": segments,
    }


def tiny_cases(model: Any, extractor: Any) -> list[dict[str, Any]] | None:
    """`None` unless every case is firm, each differs from the others, and they vary."""
    cases: list[dict[str, Any]] = []
    for name in CASES:
        case = tiny_case(model, extractor, name)
        if case is None or any(case["segments"] == other["segments"] for other in cases):
            return None
        if name == "plain" and len(set(case["segments"][0]["tokens"])) < 6:
            return None
        cases.append(case)
    lengths = [len(case["segments"][0]["tokens"]) for case in cases[:4]]
    segments = {case["name"]: len(case["segments"]) for case in cases}
    is_varied = (
        min(lengths) < 44 and max(lengths) > 32 and segments["timed"] > 1 and segments["long"] > 4
    )
    return cases if is_varied else None


def make_tiny() -> None:
    extractor = WhisperFeatureExtractor(chunk_length=ROWS // 50)
    for seed in itertools.count():
        model = tiny_model(seed)
        if cases := tiny_cases(model, extractor):
            break
    no_speech = prompted_no_speech(model, extractor)
    folder = fresh_folder("whisper")
    model.generation_config = GenerationConfig()
    model.half().save_pretrained(folder)
    extractor.save_pretrained(folder)
    write_json(folder / "generation_config.json", generation_keys())
    write_tokenizer(folder)
    write_json(folder / "gold.json", {"seed": seed, "cases": cases, "no_speech": no_speech})


def recordings() -> list[np.ndarray]:
    clips = []
    for path in sorted(RECORDINGS.glob("*.wav")):
        with wave.open(str(path)) as file:
            clips.append(
                np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
            )
    assert clips, "install Debian's pocketsphinx-testdata"
    return clips


def make_real() -> None:
    clips = recordings()
    requests: list[tuple[list[int], dict[str, Any]]] = [([clip], {}) for clip in range(len(clips))]
    requests.append(([0], {"language": "en", "prompt": "Mr. John Dashwood, Elinor"}))
    requests.append(([0, 1, 2, 3, 4, 3, 0, 4, 2, 1, 0, 4], {"language": "en"}))
    gold = {}
    for name, revision in [WHISPER_TINY, WHISPER_BASE]:
        model = WhisperForConditionalGeneration.from_pretrained(name, revision=revision)
        processor: Any = WhisperProcessor.from_pretrained(name, revision=revision)
        cases = []
        for order, options in requests:
            given = dict(options)
            if prompt := options.get("prompt"):
                given["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
            audio = np.concatenate([clips[clip] for clip in order])
            segments = transcribe(model, processor.feature_extractor, audio, given)
            for segment in segments:
                segment["text"] = processor.decode(segment["tokens"], skip_special_tokens=True)
            cases.append({"clips": order, "options": options, "segments": segments})
        gold[name] = cases
    write_json(DATA / "recordings.json", gold)


def make() -> None:
    make_tiny()
    make_real()


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"tiny": make_tiny, "real": make_real}[sys.argv[1]]()
