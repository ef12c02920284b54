"""The whisper example against transformers, on read and on synthesized speech."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from checking import OPTICKS, Setting, expect, run
from safetensors.torch import load_file
from transformers import WhisperForConditionalGeneration, WhisperProcessor

# From pocketsphinx-testdata: a LibriVox volunteer reads five sentences of Sense and Sensibility, at 16 kHz.
READ = sorted(Path("/usr/share/pocketsphinx/test/data/librivox").glob("*.wav"))
GERMAN = "Guten Morgen. Heute ist das Wetter sehr schön, und wir gehen mit den Kindern in den Garten."
RATE = 16000


def sox(*arguments: str | Path) -> None:
    run(["sox", "-R", *arguments])  # -R seeds the dither.


def recordings(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Files at 16 kHz, each with the arguments of `generate`."""
    for name, voice, words in [("german", "de", GERMAN), ("opticks", "en-us", OPTICKS.read_text("utf-8")[:1800])]:
        run(["espeak-ng", "-v", voice, "-s", "150", "-w", folder / "spoken.wav", "--stdin"], words.encode())
        sox(folder / "spoken.wav", folder / f"{name}.wav", "gain", "-3", "rate", str(RATE))
    sox(*READ, folder / "joined.wav")
    sox(*READ, *reversed(READ), *READ[::2], folder / "long.wav")
    sox(READ[0], folder / "moment.wav", "trim", "1", "0.01")

    for path in [*READ, *(folder / f"{name}.wav" for name in ["joined", "moment", "german", "long", "opticks"])]:
        yield path, {}
    yield folder / "joined.wav", {"return_timestamps": True}
    yield folder / "german.wav", {"language": "de", "task": "translate"}


class Reference:
    def __init__(self, setting: Setting) -> None:
        self.model = WhisperForConditionalGeneration.from_pretrained(setting.model).eval()
        self.processor = WhisperProcessor.from_pretrained(setting.model)
        self.raw = setting.scratch / "samples.f32"

    def spectrogram(self, path: Path) -> torch.Tensor:
        sox(path, "-t", "f32", self.raw)
        samples = np.fromfile(self.raw, np.float32)
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        return self.processor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features

    def segments(self, spectrogram: torch.Tensor, **options: Any) -> list[dict[str, Any]]:  # noqa: ANN401
        options = {"task": "transcribe", "return_timestamps": spectrogram.shape[2] > 3000} | options
        mask = torch.ones(1, spectrogram.shape[2])
        result = self.model.generate(spectrogram, attention_mask=mask, return_segments=True, **options)
        return list(result["segments"][0])

    def lines(self, segments: list[dict[str, Any]]) -> list[str]:
        return [self.processor.decode(part["tokens"], skip_special_tokens=True).strip() for part in segments]


def seconds(clock: str) -> float:
    return float(np.polyval([float(part) for part in clock.split(":")], 60))


def compare_tokens(setting: Setting, reference: Reference) -> None:
    saved = setting.scratch / "saved.safetensors"
    spectrogram_errors, logit_errors = [], []
    for path, options in recordings(setting.scratch):
        command = [*setting.example("whisper"), path]
        command += ["--language", options["language"], "--translate"] if "language" in options else []
        command += ["--timestamps"] if "return_timestamps" in options else []
        spectrogram = reference.spectrogram(path)
        theirs = reference.segments(spectrogram, **options)
        expected = [part["tokens"].tolist() for part in theirs]
        tokens = [line.split("\t")[-1].split() for line in run([*command, "--ids", "--save", saved]).splitlines()]
        rows = [line.split("\t") for line in run(command).splitlines()]
        times = [[seconds(clock) for clock in row[:-1]] for row in rows]
        expect(
            [list(map(int, line)) for line in tokens] == expected
            and [row[-1] for row in rows] == reference.lines(theirs)
            and (not times[0] or np.allclose(times, [[part["start"], part["end"]] for part in theirs], atol=1e-3)),
            f"{path.name.split('_')[-1]}{options or ''}: the same {sum(map(len, expected))} tokens: {rows[0][-1][:60]}",
        )

        ours = load_file(saved)
        logits = reference.model(spectrogram[:, :, :3000], decoder_input_ids=ours["tokens"][None]).logits[0]
        spectrogram_errors.append((ours["spectrogram"] - spectrogram[0, :, :3000]).abs().max().item())
        logit_errors.append((ours["logits"] - logits).abs().max().item())
    # A band may be 80 dB below the loudest. The rounding of that one is then a thousandth of its amplitude.
    expect(max(spectrogram_errors) <= 2e-4, f"spectrograms within {max(spectrogram_errors):.1e}")
    expect(max(logit_errors) <= 2e-3, f"logits within {max(logit_errors):.1e}, each from its own spectrogram")


def compare_formats(setting: Setting, reference: Reference) -> None:
    """transformers reads no files, so it gets what SoX decodes and resamples."""
    formats = {
        "stereo.wav": "-r 44100 -c 2",
        "24_bits.wav": "-r 96000 -b 24",
        "float.wav": "-r 22050 -e float",
        "8_bits.wav": "-b 8",
        "telephone.wav": "-r 8000 -e u-law",
        "speech.flac": "-r 48000 -c 2",
        "speech.ogg": "-r 44100",
        "speech.mp3": "-r 44100 -c 2",
    }
    wrong = []
    for name, options in formats.items():
        path, plain = setting.scratch / name, setting.scratch / "plain.wav"
        sox(READ[3], *options.split(), path)
        sox(path, "-r", str(RATE), "-c", "1", "-e", "float", plain)
        expected = reference.lines(reference.segments(reference.spectrogram(plain)))
        if run([*setting.example("whisper"), path]).splitlines() != expected:
            wrong.append(name)
    expect(not wrong, f"{len(formats)} rates and formats: the text differs for {wrong or 'none'}")


def measure(setting: Setting, reference: Reference) -> None:
    """The least of three times. Both sides are told the language, which transformers detects with a second pass."""
    peaks, report = [], setting.scratch / "peak"
    for path in [READ[0], setting.scratch / "long.wav"]:
        ours, theirs = [], []
        for _ in range(3):
            run(["time", "--format=%e %M", "--output", report, *setting.example("whisper"), path, "--language", "en"])
            ours.append([float(field) for field in report.read_text().split()])
            start = time.perf_counter()
            reference.segments(reference.spectrogram(path), language="en")
            theirs.append(time.perf_counter() - start)
        elapsed, peak = np.min(ours, axis=0)
        peaks.append(peak * 1024 / 1e6)
        duration = reference.raw.stat().st_size / 4 / RATE
        print(
            f"{duration:.0f} s of speech: {elapsed:.2f} s and {peaks[-1]:.0f} MB for the whole process, "
            f"against {min(theirs):.2f} s for a loaded transformers on {torch.get_num_threads()} threads"
        )
    expect(peaks[1] <= 1.1 * peaks[0], "the longer recording takes at most a tenth more memory")


def compare(setting: Setting) -> None:
    if not READ:
        sys.exit("error: the speech is in Debian's package pocketsphinx-testdata")
    reference = Reference(setting)
    compare_tokens(setting, reference)
    compare_formats(setting, reference)
    measure(setting, reference)
