"""The JSON file of a benchmark run, regrouped as the tables and the chart show it."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Row:
    """A workload or a group's mean, with its result at each thread count."""

    name: str
    is_mean: bool
    results: dict[int, Json] = field(default_factory=dict)

    def comparisons(self) -> dict[str, dict[int, Json]]:
        """By the peers' libraries, and then by the thread count."""
        found: dict[str, dict[int, Json]] = {}
        for threads, result in self.results.items():
            for comparison in result["comparisons"]:
                found.setdefault(comparison["libraries"], {})[threads] = comparison
        return found


def groups_of(record: Json) -> dict[str, list[Row]]:
    """The rows of each group, in the order of the run and with the mean last. Those of no group are under ""."""
    groups: dict[str, dict[str, Row]] = {}
    for key in ("results", "means"):
        for result in record[key]:
            rows = groups.setdefault(result["group"], {})
            row = rows.setdefault(result["name"], Row(result["name"], is_mean=key == "means"))
            row.results[result["threads"]] = result
    return {group: list(rows.values()) for group, rows in groups.items()}


def thread_counts(record: Json) -> list[int]:
    return sorted({result["threads"] for result in record["results"]})


def threads_label(count: int) -> str:
    return f"{count} thread{'' if count == 1 else 's'}"
