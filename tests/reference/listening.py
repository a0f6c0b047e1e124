"""A tiny random voice detector, and the times that Silero's own VADIterator gives for it.

Usage: listening.py, with the silero-vad package installed.
"""

import itertools
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from silero_vad import VADIterator, load_silero_vad
from torch.nn import functional

from common import fresh_folder, write_json
from hearing import RATE, recordings, sound

CHUNK, MARGIN = 512, 64
SIZES = {"bins": 9, "narrow_size": 8, "hidden_size": 12}
SAMPLES = 50_000
SETTINGS = [(0.5, 0), (0.5, 100), (0.3, 0), (0.7, 32), (0.85, 0)]


class Detector(torch.nn.Module):
    """The network of the package's tinygrad_model.py."""

    def __init__(self, bins: int, narrow_size: int, hidden_size: int) -> None:
        super().__init__()
        self.stft_conv = torch.nn.Conv1d(1, 2 * bins, 256, stride=128, bias=False)
        self.conv1 = torch.nn.Conv1d(bins, hidden_size, 3, padding=1)
        self.conv2 = torch.nn.Conv1d(hidden_size, narrow_size, 3, stride=2, padding=1)
        self.conv3 = torch.nn.Conv1d(narrow_size, narrow_size, 3, stride=2, padding=1)
        self.conv4 = torch.nn.Conv1d(narrow_size, hidden_size, 3, padding=1)
        self.lstm_cell = torch.nn.LSTMCell(hidden_size, hidden_size)
        self.final_conv = torch.nn.Conv1d(hidden_size, 1, 1)
        self.reset_states()

    def reset_states(self) -> None:
        self.state: Any = None
        self.margin = torch.zeros(MARGIN)
        self.probabilities: list[float] = []

    def forward(self, chunk: torch.Tensor, _rate: int) -> torch.Tensor:
        x = torch.cat([self.margin, chunk])[None, None]
        self.margin = chunk[-MARGIN:]
        real, imaginary = self.stft_conv(functional.pad(x, (0, MARGIN), "reflect")).chunk(2, dim=1)
        x = (real**2 + imaginary**2).sqrt()
        for convolution in [self.conv1, self.conv2, self.conv3, self.conv4]:
            x = convolution(x).relu()
        self.state = self.lstm_cell(x.squeeze(-1), self.state)
        probability: torch.Tensor = self.final_conv(self.state[0].relu()[..., None]).sigmoid()
        self.probabilities.append(probability.item())
        return probability


def times(model: Any, audio: np.ndarray, threshold: float, pause_ms: int) -> list[float]:
    """The audio's end stops any speech."""
    iterator = VADIterator(model, threshold, min_silence_duration_ms=pause_ms, speech_pad_ms=0)
    padded = torch.from_numpy(np.pad(audio, (0, -len(audio) % CHUNK)))
    places = [place for chunk in padded.split(CHUNK) for place in (iterator(chunk) or {}).values()]
    if iterator.triggered:
        places.append(iterator.temp_end - CHUNK if iterator.temp_end else len(audio))
    return [place / RATE for place in places]


def tiny_cases(model: Detector) -> list[dict[str, Any]] | None:
    """`None` unless the cases differ, each has many times, and no probability is at a threshold."""
    cases: list[dict[str, Any]] = []
    for threshold, pause_ms in SETTINGS:
        found = times(model, sound(SAMPLES), threshold, pause_ms)
        edges = np.array([threshold, threshold - 0.15])
        margin = np.abs(np.array(model.probabilities)[:, None] - edges).min()
        if margin < 2e-4 or len(found) < 8 or any(found == case["times"] for case in cases):
            return None
        cases.append({"speech_threshold": threshold, "pause_ms": pause_ms, "times": found})
    return cases


def main() -> None:
    torch.set_num_threads(1)
    model = Detector(**SIZES).requires_grad_(False)
    for seed in itertools.count():
        rng = np.random.RandomState(seed)
        for name, parameter in sorted(model.named_parameters()):
            gain = 6 if name == "final_conv.weight" else 1.8
            std = 0.2 if "bias" in name else gain * parameter[0].numel() ** -0.5
            parameter.copy_(torch.from_numpy(rng.normal(0, std, tuple(parameter.shape))))
        if cases := tiny_cases(model):
            break
    folder = fresh_folder("silero")
    save_file(model.state_dict(), folder / "model.safetensors")
    write_json(folder / "config.json", {"model_type": "silero_vad", **SIZES})

    # The published model, on the recordings with a second of silence before each.
    spaced = np.concatenate([np.pad(clip, (RATE, 0)) for clip in recordings()])
    real = times(load_silero_vad(), spaced, 0.5, 500)
    write_json(folder / "gold.json", {"samples": SAMPLES, "cases": cases, "recordings": real})


if __name__ == "__main__":
    main()
