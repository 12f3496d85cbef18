"""Rows for messages of many sizes, and the plots that gnuplot draws from their results."""

import subprocess
from pathlib import Path
from statistics import median

from .programs import Floor, Perftest, Ucx
from .results import Result
from .rig import Failure
from .rows import (
    KIB,
    MIB,
    ROUND_TRIPS,
    SIZE_NAMES,
    SMALL_MESSAGES,
    STREAM_BYTES,
    UNITS,
    Row,
    perftest_row,
)

SECTION = "Sizes, for the plots"
SIZES = (8, 256, 4 * KIB, 64 * KIB, MIB)
PLOTS = {"median": ("latency", "One-way latency"), "bandwidth": ("bandwidth", "Bandwidth")}
COLOURS = ("#0072b2", "#d55e00")


def latency(size: int) -> Row:
    count = min(ROUND_TRIPS, STREAM_BYTES // size)
    return perftest_row("median", Perftest("ib_send_lat", size, count), Ucx("tag_lat", size, count), None)


def bandwidth(program: str, size: int) -> Row:
    count = min(SMALL_MESSAGES, STREAM_BYTES // size)
    memcpy = Floor("`memcpy`", ("copy", str(size), str(count)))
    peer = memcpy if program == "ib_write_bw" else Ucx("tag_bw", size, count)
    return perftest_row("bandwidth", Perftest(program, size, count), peer, None)


ROWS = [
    *map(latency, SIZES),
    *(bandwidth(program, size) for program in ("ib_write_bw", "ib_send_bw") for size in SIZES),
]


def curves(results: list[Result]) -> dict[str, list[str]]:
    """Each program's points, ours before its peer's: size, median, lowest and highest round."""
    points: dict[str, list[str]] = {}
    for result in results:
        subject, peer = result.row.subject, result.row.peer
        assert isinstance(subject, Perftest) and peer
        for name, rounds in (f"{subject.name} on ghostnic", result.ours), (peer.name, result.theirs):
            point = f"{subject.size} {median(rounds)} {min(rounds)} {max(rounds)}"
            points.setdefault(name.replace("`", ""), []).append(point)
    return points


def script(figure: str, points: dict[str, list[str]]) -> str:
    ticks = ", ".join(f"'{SIZE_NAMES[size]}' {size}" for size in SIZES)
    styles = [
        f"'-' with yerrorlines title '{name}' linecolor '{COLOURS[index // 2]}' linewidth 1.5 "
        + ("dashtype 2 pointtype 6" if index % 2 else "pointtype 7")
        for index, name in enumerate(points)
    ]
    return "\n".join(
        [
            "set terminal svg size 720,400 noenhanced font 'sans-serif,13' background 'white'",
            f"set ylabel '{PLOTS[figure][1]} ({UNITS[figure]})'; set format y '%g'; set logscale; set grid",
            f"set xlabel 'Message size'; set xtics ({ticks}); set xrange [4:{2 * MIB}]",
            f"set key {'top left Left reverse' if figure == 'median' else 'bottom right'}",
            f"plot {', '.join(styles)}",
            *(line for curve in points.values() for line in [*curve, "e"]),
        ]
    )


def draw(results: list[Result], directory: Path) -> None:
    for figure, (name, _) in PLOTS.items():
        if points := curves(
            [result for result in results if result.row.figure == figure and not result.failed]
        ):
            drawn = subprocess.run(
                ["gnuplot"], input=script(figure, points).encode(), capture_output=True, check=False
            )
            if drawn.returncode:
                raise Failure(f"gnuplot failed: {drawn.stderr.decode(errors='replace')}")
            (directory / f"{name}.svg").write_bytes(drawn.stdout)
