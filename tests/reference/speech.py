"""speech/: a tiny random Qwen3-TTS checkpoint, with the codes and audio that qwen-tts makes."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from common import fresh_folder, prose
from speech_gold import (
    Case,
    Speech,
    configure_torch,
    load_speech,
    save_gold,
    seeded_embedding,
    speak,
)
from speech_model import CODES, EOS, WIDTH, save_checkpoint

# Gives a talker that often picks EOS, and audio that sometimes reaches the clamp.
SEED = 2
MIN_MARGIN = 0.002
MIN_WAVEFORM_CHANGE = 0.005
MAX_CLAMPED = 0.02
MAX_BYTES = 900_000


def _reaches_limit(speech: Speech) -> bool:
    return EOS not in speech.picks


def _outlasts_text(speech: Speech) -> bool:
    """Whether the text's end row and some padding rows were fed. The template has eight ids."""
    return len(speech.codes) > len(speech.text_ids) - 8 + 2


def _ends_after_text(speech: Speech) -> bool:
    return speech.ended_by_eos and 10 <= len(speech.codes) <= 13 and _outlasts_text(speech)


def _is_long(speech: Speech) -> bool:
    clear_end = speech.ended_by_eos or _reaches_limit(speech)
    return len(speech.codes) >= 40 and clear_end and _outlasts_text(speech)


def _is_shortest(speech: Speech) -> bool:
    return speech.ended_by_eos and len(speech.codes) == 2


def _wants_to_end_early(speech: Speech) -> bool:
    """Whether only the minimum length keeps the second pick from being EOS."""
    return _reaches_limit(speech) and speech.logits[1, EOS] > speech.logits[1, :CODES].max() + 0.1


VOICE = seeded_embedding(WIDTH)
INSTRUCTIONS = "Speak slowly, in a whisper."
# Each case, the words of prose.txt that fill the {} of its text, and what its result must satisfy.
CASES: list[tuple[Case, int, Callable[[Speech], bool]]] = [
    (Case("plain", "{}", max_frames=10, keep_waveform=True), 4, _reaches_limit),
    (
        Case("language", "{}", "english", streaming_text=True, max_frames=14, keep_waveform=True),
        1,
        _ends_after_text,
    ),
    (Case("speaker", "Grüße, {}", "German", "Ada"), 3, _reaches_limit),
    (Case("speaker-auto", "{}", speaker="bo", streaming_text=True), 3, _reaches_limit),
    (Case("dialect", "{}", speaker="old_lin"), 3, _reaches_limit),
    (Case("dialect-chinese", "你好 {}", "chinese", "old_lin"), 1, _reaches_limit),
    (Case("dialect-ignored", "{}", "english", "old_lin"), 3, _reaches_limit),
    (Case("embedding", "{}", speaker_embedding=VOICE, streaming_text=True), 3, _reaches_limit),
    (Case("embedding-whole", "{}", "english", speaker_embedding=VOICE), 3, _reaches_limit),
    (Case("instructions", "{}", instructions=INSTRUCTIONS), 3, _reaches_limit),
    (
        Case("everything", "{}", "english", "ada", None, INSTRUCTIONS, True, keep_trace=True),
        3,
        _reaches_limit,
    ),
    (Case("one-token", "I", streaming_text=True), 0, _reaches_limit),
    (Case("shortest", "{}", streaming_text=True), 2, _is_shortest),
    (Case("early-eos", "{}", streaming_text=True), 2, _wants_to_end_early),
    (Case("long", "{}", "english", "bo", streaming_text=True, max_frames=44), 5, _is_long),
]
# A file, the path of a key in it, and a wrong value.
CONFIG_MISTAKES = [
    ("config.json", "talker_config.rope_theta", 10000),
    ("config.json", "talker_config.code_predictor_config.rope_theta", 2000),
    ("speech_tokenizer/config.json", "decoder_config.rope_theta", 10000),
    ("speech_tokenizer/config.json", "decoder_config.sliding_window", 4),
    ("speech_tokenizer/config.json", "decoder_config.sliding_window", 6),
]


def _find_text(tts: Any, case: Case, count: int, wanted: Callable[[Speech], bool]) -> Speech:
    """Keeps the first run of words that gives the wanted result with no near tie."""
    words = prose().split()
    phrases = (" ".join(words[start : start + count]) for start in range(len(words) - count))
    for phrase in dict.fromkeys(phrases):
        speech = speak(tts, case._replace(text=case.text.format(phrase)))
        if speech.margin > MIN_MARGIN and wanted(speech):
            print(f"{case.name}: {len(speech.codes)} frames for {speech.case.text!r}", flush=True)
            return speech
    raise AssertionError(f"no text suits {case.name}: try another seed")


def _same_codes(tts: Any, speeches: list[Speech], **settings: Any) -> bool:
    return all(torch.equal(speak(tts, s.case, **settings).codes, s.codes) for s in speeches)


def _decode(tts: Any, codes: torch.Tensor) -> torch.Tensor:
    waveforms, _ = tts.model.speech_tokenizer.decode([{"audio_codes": codes}])
    return torch.from_numpy(waveforms[0])


def _same_audio(tts: Any, speeches: list[Speech]) -> bool:
    return all(
        (_decode(tts, speech.codes) - speech.waveform).abs().max() < MIN_WAVEFORM_CHANGE
        for speech in speeches
        if speech.case.keep_waveform
    )


def _flattened(module: Any) -> Iterator[str]:
    """Replaces each tensor by its mean, or a lone value by zero, until the next is asked for."""
    for name, tensor in module.state_dict().items():
        original = tensor.clone()
        tensor.fill_(tensor.mean() if tensor.numel() > 1 else 0)
        yield name
        tensor.copy_(original)


def _load_changed(folder: Path, file: str, key: str, value: int) -> Any:
    with TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder, Path(temporary) / "model")
        config = section = json.loads((copy / file).read_bytes())
        *parents, leaf = key.split(".")
        for parent in parents:
            section = section[parent]
        section[leaf] = value
        (copy / file).write_text(json.dumps(config), encoding="utf-8")
        return load_speech(copy)


def _blind_spots(folder: Path, tts: Any, speeches: list[Speech]) -> Iterator[str]:
    """Yields each mistake that an implementation could make and still match the gold."""
    yield from (name for name in _flattened(tts.model.talker) if _same_codes(tts, speeches))
    for name in _flattened(tts.model.speech_tokenizer.model.decoder):
        # Only encoding uses the quantisers' input projections.
        unused = name.startswith("quantizer.") and ".input_proj." in name
        if _same_audio(tts, speeches) != unused:
            yield name
    if _same_codes(tts, speeches, repetition_penalty=1.0):
        yield "no repetition penalty"
    for file, key, value in CONFIG_MISTAKES:
        changed = _load_changed(folder, file, key, value)
        if _same_audio(changed, speeches) and _same_codes(changed, speeches):
            yield f"{key} = {value}"
    for speech in speeches:
        case = speech.case
        others = [
            case._replace(streaming_text=not case.streaming_text),
            case._replace(language="german" if case.language != "German" else "auto"),
            case._replace(speaker=None),
            case._replace(speaker_embedding=None),
            case._replace(instructions=None),
        ]
        for other in others:
            if other != case and torch.equal(speak(tts, other).codes, speech.codes):
                yield str(other)


def _check_audio(tts: Any, speeches: list[Speech]) -> None:
    """Asserts that the clamp acts but seldom, and that no sample depends on a later frame."""
    kept = [speech for speech in speeches if speech.case.keep_waveform]
    clamped = (torch.cat([speech.waveform for speech in kept]).abs() == 1).float().mean()
    assert 0 < clamped < MAX_CLAMPED, clamped
    for speech in kept:
        for frames in range(1, len(speech.codes)):
            start = _decode(tts, speech.codes[:frames])
            torch.testing.assert_close(start, speech.waveform[: len(start)], atol=2e-5, rtol=0)


def make() -> None:
    folder = fresh_folder("speech")
    save_checkpoint(folder, SEED)
    tts = load_speech(folder)
    speeches = [_find_text(tts, *row) for row in CASES]
    _check_audio(tts, speeches)
    flaws = list(_blind_spots(folder, tts, speeches))
    assert not flaws, flaws
    save_gold(folder, tts, speeches)
    assert sum(path.stat().st_size for path in folder.rglob("*")) < MAX_BYTES


if __name__ == "__main__":
    configure_torch()
    make()
