"""Remakes the results in performance.md, and their chart, from the JSON file of a benchmark run.

Usage: publish.py FILE DOCS_FOLDER
"""

import json
import statistics
import sys
import textwrap
from pathlib import Path

from chart import chart
from record import Json, Row, groups_of, thread_counts, threads_label

START = "<!-- scripts/bench --publish writes from here -->\n"
END = "<!-- to here -->\n"
CEILINGS = {"GFLOP/s": "an FMA peak", "GB/s": "a read bandwidth"}


def figure(result: Json) -> str:
    value = result["kiln"]["median"]
    if result["error"]:
        return "**failed**"
    if result["unit"] != "s":
        return f"{value / 1e6:.1f} MB" if result["unit"] == "B" else ""
    scale, unit = next((pair for pair in [(1, "s"), (1e3, "ms"), (1e6, "µs")] if value * pair[0] >= 1), (1e9, "ns"))
    spread = f" ± {result['kiln']['spread']:.0%}" if result["kiln"]["samples"] > 1 else ""
    return f"{value * scale:.{2 if value * scale < 10 else 1 if value * scale < 100 else 0}f} {unit}{spread}"


def table(rows: list[Row], counts: list[int]) -> str:
    peers = list(dict.fromkeys(libraries for row in rows for libraries in row.comparisons()))
    # Where each row has a peer of its own, a column for each peer would be mostly empty.
    own_peers = len(peers) > 1 and all(len(row.comparisons()) <= 1 for row in rows)

    def cells(row: Row) -> dict[str, str]:
        name = "Geometric mean" if row.is_mean else row.name.replace("*", r"\*")
        found = {"Workload": name + (" †" if any(result["rerun"] for result in row.results.values()) else "")}
        for count in counts:
            found[f"Kiln, {threads_label(count)}"] = figure(row.results[count]) if count in row.results else ""
        limited = [result for result in row.results.values() if result["ceiling"]]
        shares = " / ".join(f"{result['rate'] / result['ceiling']:.0%}" for result in limited)
        found["Share of ceiling"] = shares and f"{shares} {'read' if limited[0]['rate_unit'] == 'GB/s' else 'FMA'}"
        comparisons = row.comparisons()
        ratios = {
            peer: " / ".join(f"{each['ratio']:.2f}" for each in comparisons.get(peer, {}).values()) for peer in peers
        }
        if own_peers:
            return found | {"Peer": "".join(comparisons), "Ratio": "".join(ratios.values())}
        return found | {f"Ratio to {peer}": ratio for peer, ratio in ratios.items()}

    body = [cells(row) for row in rows]
    headings = [heading for heading in body[0] if any(line[heading] for line in body)]
    lines = [headings, ["---"] * len(headings), *([line[heading] for heading in headings] for line in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def introduction(record: Json) -> str:
    conditions, counts = record["conditions"], thread_counts(record)
    versions = ", ".join(f"{library} {version}" for library, version in record["versions"].items())
    sentences = [
        f"Measured on {conditions['cores']} cores of {conditions['processor']}, compiled with "
        f"{conditions['compiler'].replace('GNU', 'GCC')}: {versions}."
    ]
    for unit, name in CEILINGS.items():
        rates = [
            [
                result["ceiling"]
                for result in record["results"]
                if (result["rate_unit"], result["threads"]) == (unit, count)
            ]
            for count in counts
        ]
        if all(rates):
            medians = " / ".join(f"{statistics.median(values):.1f}" for values in rates)
            sentences.append(f"The machine had {name} of {medians} {unit}.")
    if len(counts) > 1:
        sentences.append(f"Figures that are joined by a slash are for {' / '.join(map(str, counts))} threads.")
    if any(result["rerun"] for result in record["results"]):
        sentences.append("The rows marked † were measured again in a later run; the rest come from one run.")
    else:
        sentences.append("All come from one run.")
    if not conditions["has_bf16"]:
        sentences.append("The rows in bf16 are left out, because this processor has no bf16 instructions.")
    return textwrap.fill(" ".join(sentences), 120, break_on_hyphens=False)


def results(record: Json) -> str:
    parts = [introduction(record), "![Kiln's ratios to its peers](performance.svg)"]
    for group, rows in groups_of(record).items():
        parts += [f"### {group[:1].upper() + group[1:] or 'Single workloads'}", table(rows, thread_counts(record))]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    source, docs = Path(sys.argv[1]), Path(sys.argv[2])
    try:
        record = json.loads(source.read_text(encoding="utf-8"))
        if any(record["conditions"][mode] for mode in ("sweep", "avx2", "busy_threads")):
            sys.exit(f"error: {source} comes from a run with --sweep, --avx2 or --busy, which the page does not show")
        text, picture = results(record), chart(record)
    except OSError as error:
        sys.exit(f"error: cannot read {source}: {error.strerror}")
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: {source} is no record of a benchmark: {error}")

    page = docs / "performance.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"error: {page} lacks the lines {START.strip()} and {END.strip()}")
    page.write_text(before + START + text + END + after, encoding="utf-8")
    (docs / "performance.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
