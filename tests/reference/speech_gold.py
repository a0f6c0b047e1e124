"""Runs a Qwen3-TTS folder greedily in qwen-tts, and writes its codes, audio and talker states."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from qwen_tts import Qwen3TTSModel, VoiceClonePromptItem
from transformers.utils import logging

from common import write_f32, write_json
from seeded_speech import Json


class Case(NamedTuple):
    name: str
    text: str = ""
    language: str = "auto"
    speaker: str | None = None
    speaker_embedding: list[float] | None = None
    instructions: str | None = None
    # Feeds one text token with each frame, and not all of them in the prompt.
    streaming_text: bool = False
    max_frames: int = 4
    keep_waveform: bool = False
    keep_trace: bool = False


class Speech(NamedTuple):
    case: Case
    text_ids: list[int]
    instruction_ids: list[int] | None
    codes: torch.Tensor
    waveform: torch.Tensor
    # The talker's picks. The last makes no frame, even if it is not EOS.
    picks: list[int]
    ended_by_eos: bool
    margin: float
    # One entry for the prompt, and one for each frame fed back.
    inputs: list[torch.Tensor]
    hidden: torch.Tensor
    logits: torch.Tensor
    # The rows of the first frame.
    predictor_logits: torch.Tensor


def configure_torch() -> None:
    # The order of floating-point sums depends on the number of threads.
    torch.set_num_threads(1)
    logging.set_verbosity_error()


def load_speech(folder: Path) -> Any:
    return Qwen3TTSModel.from_pretrained(
        str(folder), dtype=torch.float32, attn_implementation="eager"
    )


def seeded_embedding(width: int) -> list[float]:
    """Multiples of 1/64, which every float format holds exactly."""
    return [int(value) / 64 for value in np.random.RandomState(0).randint(-96, 97, width)]


@contextmanager
def _recorded(owner: Any, method: str, **extra: Any) -> Iterator[list[tuple[Json, Any]]]:
    """Yields the keywords and result of each call of a method, which is also passed `extra`."""
    original = getattr(owner, method)
    calls = []

    def call(*args: Any, **keywords: Any) -> Any:
        result = original(*args, **keywords, **extra)
        calls.append((keywords, result))
        return result

    with patch.object(owner, method, call):
        yield calls


def _entry_point(tts: Any, case: Case) -> tuple[str, Callable[..., Any], Json]:
    """Returns the public function for a case, the model type that it asks for and its voice."""
    if case.speaker_embedding is not None:
        assert case.speaker is None and case.instructions is None
        voice = VoiceClonePromptItem(
            ref_code=None,
            ref_spk_embedding=torch.tensor(case.speaker_embedding),
            x_vector_only_mode=True,
            icl_mode=False,
        )
        return "base", tts.generate_voice_clone, {"voice_clone_prompt": [voice]}
    if case.speaker is not None:
        preset = {"speaker": case.speaker, "instruct": case.instructions}
        return "custom_voice", tts.generate_custom_voice, preset
    return "voice_design", tts.generate_voice_design, {"instruct": case.instructions}


def speak(tts: Any, case: Case, **settings: Any) -> Speech:
    model_type, function, voice = _entry_point(tts, case)
    talker = tts.model.talker
    scored = {"output_scores": True, "output_logits": True}
    with (
        # The type only decides which function may be called, so one checkpoint can serve all.
        patch.object(tts.model, "tts_model_type", model_type),
        _recorded(tts.model, "generate") as requests,
        _recorded(talker, "generate", **scored) as runs,
        _recorded(talker.code_predictor, "generate", **scored) as frames,
        _recorded(talker.model, "forward") as steps,
    ):
        waveforms, _ = function(
            text=case.text,
            language=case.language,
            non_streaming_mode=not case.streaming_text,
            max_new_tokens=case.max_frames + 1,
            do_sample=False,
            subtalker_dosample=False,
            **voice,
            **settings,
        )
    [(request, ([codes], _))] = requests
    [(_, run)] = runs
    [instruction_ids] = request.get("instruct_ids", [None])
    picks = run.sequences[0].tolist()
    best = torch.cat([torch.cat(result.scores).topk(2).values for _, result in runs + frames])
    return Speech(
        case=case,
        text_ids=request["input_ids"][0][0].tolist(),
        instruction_ids=None if instruction_ids is None else instruction_ids[0].tolist(),
        codes=codes,
        waveform=torch.from_numpy(waveforms[0]),
        picks=picks,
        ended_by_eos=len(codes) < case.max_frames,
        margin=float((best[:, 0] - best[:, 1]).min()),
        inputs=[keywords["inputs_embeds"][0] for keywords, _ in steps],
        hidden=torch.stack([result.last_hidden_state[0, -1] for _, result in steps]),
        logits=torch.cat(run.logits),
        predictor_logits=torch.cat(frames[0][1].logits),
    )


def _save_case(folder: Path, speech: Speech) -> Json:
    def save(part: str, values: torch.Tensor) -> str:
        name = f"{speech.case.name}.{part}.bin"
        write_f32(folder / name, values)
        return name

    row = {key: value for key, value in speech.case._asdict().items() if "keep_" not in key}
    row |= {
        "text_ids": speech.text_ids,
        "instruction_ids": speech.instruction_ids,
        "prompt_rows": len(speech.inputs[0]),
        "end": "eos" if speech.ended_by_eos else "limit",
        "margin": round(speech.margin, 4),
        "codes": speech.codes.tolist(),
    }
    if speech.case.keep_waveform:
        row["waveform_bin"] = save("waveform", speech.waveform)
    if speech.case.keep_trace:
        row["trace"] = {
            "prompt_bin": save("prompt", speech.inputs[0]),
            "step_input_bin": save("step_input", speech.inputs[1]),
            "hidden_bin": save("hidden", speech.hidden[:2]),
            "logits_bin": save("logits", speech.logits[:2]),
            "predictor_logits_bin": save("predictor_logits", speech.predictor_logits),
        }
    return row


def save_gold(folder: Path, tts: Any, speeches: list[Speech]) -> None:
    codec = tts.model.speech_tokenizer
    gold = {
        "sample_rate": codec.get_output_sample_rate(),
        "frame_samples": codec.get_decode_upsample_rate(),
        "repetition_penalty": tts.generate_defaults["repetition_penalty"],
        "cases": [_save_case(folder, speech) for speech in speeches],
    }
    write_json(folder / "gold.json", gold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--text", default="The ferry left at dawn.")
    parser.add_argument("--frames", type=int, default=6)
    args = parser.parse_args()
    if not (args.model_dir / "config.json").is_file():
        parser.error(f"{args.model_dir} has no config.json")
    if args.frames < 2:
        parser.error("--frames must be at least 2")

    configure_torch()
    tts = load_speech(args.model_dir)
    plain = Case("plain", args.text, max_frames=args.frames, keep_waveform=True, keep_trace=True)
    embedding = plain._replace(
        name="embedding",
        language="english",
        speaker_embedding=seeded_embedding(tts.model.talker.config.hidden_size),
        streaming_text=True,
    )
    speeches = [speak(tts, case) for case in [plain, embedding]]
    args.out_dir.mkdir(parents=True, exist_ok=True)
    save_gold(args.out_dir, tts, speeches)
    for speech in speeches:
        peak = float(speech.waveform.abs().max())
        print(f"{speech.case.name}: smallest margin {speech.margin:.4f}, peak {peak:.3f}")


if __name__ == "__main__":
    main()
