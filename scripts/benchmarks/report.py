"""Writes the machine and the results as Markdown."""

import os
import platform
import re
import subprocess
from statistics import median

from .results import Result
from .rig import Rig
from .rows import UNITS

HEADINGS = ["Measure", "ghostnic", "Peer", "Peer's figure", "Ratio", "Range", "Target", "Result"]
METHOD = """\
Latencies are one way and medians, unless named otherwise; bandwidths and message rates (M/s: millions
a second) are means over a run. Each figure is the median of the rounds. Ratio is the median of each
round's own ratio, and Range is the lowest and highest round."""


def printed(pattern: str, *command: str) -> str:
    """A detail of what a command prints. Its status is ignored: perftest fails after giving its version."""
    output = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | {"LC_ALL": "C"}
    )
    found = re.search(pattern, output.stdout, re.MULTILINE)
    return found[1] if found else "unknown"


def preamble(rig: Rig, rounds: int) -> str:
    processor = printed(r"^\s*Model name:\s*(.*)", "lscpu")
    versions = {
        "ghostnic": printed(r"(\d\S*)", str(rig.ghostnic), "--version"),
        "perftest": printed(r"Version: (\S+)", "ib_send_lat", "--version"),
        "UCX": printed(r"[Vv]ersion:? (\S+)", "ucx_info", "-v"),
        "Open MPI": printed(r"(\d\S*)", "mpirun", "--version"),
    }
    return "\n".join(
        [
            f"- Hardware: {processor}, {os.cpu_count()} CPUs, pinned to {rig.cores[0]} and {rig.cores[1]}",
            f"- System: Linux {platform.release().partition('-')[0]} on {platform.machine()}, {' '.join(platform.libc_ver())}",
            "- Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()),
            f"- Rounds: {rounds}; load average at the start: {os.getloadavg()[0]:.2f}",
            "",
            METHOD,
        ]
    )


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 or value == 0 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def cells(result: Result) -> dict[str, str]:
    row, unit = result.row, UNITS[result.row.figure]
    judged_unit = "×" if row.peer else unit
    line = {"Measure": row.name, "Result": result.verdict()}
    if row.target:
        line["Target"] = f"{row.target.relation} {row.target.bound:g} {judged_unit}"
    if row.peer:
        line["Peer"] = row.peer.name
    if not result.failed:
        judged = result.judged()
        line["ghostnic"] = f"{number(median(result.ours))} {unit}"
        line["Range"] = f"{number(min(judged))} to {number(max(judged))}"
        if row.peer:
            line["Peer's figure"] = f"{number(median(result.theirs))} {unit}"
            line["Ratio"] = f"{number(median(judged))} ×"
    return line


def table(results: list[Result]) -> str:
    """Leaves out the columns that no row fills."""
    lines = [cells(result) for result in results]
    columns = [[heading, *(line.get(heading, "") for line in lines)] for heading in HEADINGS]
    padded = []
    for heading, *column in columns:
        if any(column):
            width = max(map(len, [heading, *column]))
            padded.append([cell.ljust(width) for cell in [heading, "-" * width, *column]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
