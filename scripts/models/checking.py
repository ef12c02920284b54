"""What the comparisons of the models share."""

import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# The last pages of Isaac Newton's Opticks (fourth edition, 1730), which is in the public domain. Suzanne Lybarger,
# Steve Harris, Josephine Paolucci and the Online Distributed Proofreading Team transcribed it. This is the copy in
# Debian's golang-1.19-src, with each paragraph on one line and without the underscores that marked italics.
OPTICKS = Path(__file__).with_name("opticks.txt")

AWKWARD_TEXTS = [
    "",
    " ",
    "Hello, world!",
    "I'm sure they'LL say it's Bob's, y'all 've ''d",
    "  two  spaces,\ttabs\t\tand\r\nline ends \n\n\n  ",
    "no\xa0break\u2003em\u3000wide\u2028line\x85next\x0bvertical\x0cfeed\x1cfile\u180emongolian",
    "Café cafe\u0301 ÅNGSTRÖM naïve İstanbul ıI ǅ ß ẞ ﬁ ΟΔΥΣΣΕΥΣ ὈΔΥΣΣΕΎΣ Привет",
    "中文和English混排，日本語のテキスト、한국어 문장。豈\U00020000",
    "مرحبا بالعالم שָׁלוֹם हिन्दी ภาษาไทย",
    "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f 𝓯𝓪𝓷𝓬𝔂 ½ ² Ⅷ ٣٤ 3.14159 1,000,000",
    "nul\x00bell\x07escape\x1b[0m del\x7f soft\xadhyphen zero\u200bwidth \ufeffbom \ufffd private\ue000",
    "a\u0323\u0301\u200b\u0316 `≠` $5+3<9^2|~ ¿qué? «so» —dash— ;",
    "<|endoftext|>a<|endoftext|> <|endoftext|>\n<|endoftext| <|ENDOFTEXT|>",
    "[CLS] a[SEP]b [MASK] [mask] [UNK][PAD] [unused1] [SEP ##ing",
    "https://example.org/a_b?c=d&e=%20#f if (x[i] != y->z) { return -1; }",
    "a" * 100 + " " + "é" * 100 + " " + "a" * 101,
    "ab" * 50_000,
    " " * 20_000 + "x" + "=" * 20_000,
    "many words " * 2_000,
]


@dataclass(frozen=True)
class Setting:
    build: Path
    model: Path
    scratch: Path

    def example(self, name: str) -> list[str | Path]:
        return [self.build / "examples" / name, "--model", self.model]


def run(command: list[str | Path], given: bytes = b"") -> str:
    """The output of a command that must succeed, which must be UTF-8."""
    result = subprocess.run(command, input=given, capture_output=True, check=False)
    if result.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, command))[:300]} ended with {result.returncode}: {result.stderr!r}")
    return result.stdout.decode()


def expect(condition: bool, finding: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {finding}")
    print(finding, flush=True)


def tokenizer_corpus() -> list[str]:
    """Awkward texts, prose, and random splices of both."""
    texts = [*AWKWARD_TEXTS, *OPTICKS.read_text(encoding="utf-8").splitlines()]
    source = "".join(text[:200] for text in texts)
    draw = random.Random(0)
    for _ in range(5000):
        starts = [draw.randrange(len(source)) for _ in range(draw.randint(1, 12))]
        texts.append("".join(source[start : start + draw.randint(1, 14)] for start in starts))
    return texts


def expect_tokens(
    setting: Setting, texts: list[str], expected: list[list[int]], *limit: str, tokenizer: Path | None = None
) -> None:
    tokenizer = tokenizer or setting.model / "tokenizer.json"
    command: list[str | Path] = [setting.build / "examples" / "tokenize", tokenizer, *limit]
    tokens = json.loads(run(command, json.dumps(texts).encode()))
    wrong = [text[:80] for text, ours, theirs in zip(texts, tokens, expected, strict=True) if ours != theirs]
    examples = f", such as {wrong[:3]!a}" if wrong else ""
    expect(not wrong, f"{tokenizer.name}: {len(wrong)} of {len(texts)} texts differ{examples}")
