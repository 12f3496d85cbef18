"""Large jobs beside small ones. Each figure is a cost for one unit of the work, so a ratio near 1 is linear growth."""

from dataclasses import dataclass

from .programs import Figures, json_figures
from .rig import Process, Rig
from .rows import Row, Target

# Ten times the work outgrows the caches, so each unit may cost somewhat more. Quadratic growth would give 10.
LINEAR = Target("≤", 2)
DEADLINE_SECONDS = 120


@dataclass(frozen=True)
class Job:
    """A job of scale.c."""

    link: str
    unit: str
    count: int

    @property
    def name(self) -> str:
        return f"{self.count:,}"

    def measure(self, rig: Rig) -> Figures:
        command = [rig.compiled("scale", "-libverbs", "-lrdmacm"), self.unit, str(self.count)]
        return json_figures(rig.run([*rig.launcher("--link", self.link), *command], DEADLINE_SECONDS))


@dataclass(frozen=True)
class Apart:
    """A job with one thread, in two processes that share nothing: what the machine's two cores can give."""

    unit: str
    name: str = "2 processes"

    def measure(self, rig: Rig) -> Figures:
        command = [*rig.launcher(), rig.compiled("scale", "-libverbs", "-lrdmacm"), self.unit, "1"]
        with Process(command, rig.cores[:1]) as first, Process(command, rig.cores[1:]) as second:
            return {"rate": sum(json_figures(process.finish())["rate"] for process in (first, second))}


def tenfold(link: str, unit: str, counts: tuple[int, int], figures: list[str]) -> list[Row]:
    usual, large = (Job(link, unit, count) for count in counts)
    return [Row(f"{large.name} {unit}, {figure}", figure, large, usual, LINEAR) for figure in figures]


def queue_pairs(link: str) -> list[Row]:
    many = Job(link, "pairs", 10_000)
    return [
        *tenfold(link, "pairs", (1000, many.count), ["setup", "teardown", "memory"]),
        Row(f"{many.name} pairs, memory of each", "memory", many, target=Target("<", 32)),
        Row(
            f"{many.name} pairs, latency of another", "median", many, Job(link, "pairs", 1), Target("<", 1.1)
        ),
    ]


def two_threads(link: str, unit: str) -> Row:
    return Row(f"2 {unit}", "rate", Job(link, unit, 2), Job(link, unit, 1), Target("≥", 1.8))


def on_any_link(link: str) -> list[Row]:
    costs = ["setup", "use", "teardown", "memory"]
    return [
        *queue_pairs(link),
        *tenfold(link, "regions", (10_000, 100_000), costs),
        *tenfold(link, "processes", (13, 128), costs),
    ]


# The wire links do nothing to memory that is registered, and their peer needs the second core.
SCALE_SECTIONS: dict[str, list[Row]] = {
    "Scale-local": [
        *on_any_link("local"),
        *tenfold("local", "gibibytes", (1, 10), ["parts", "whole"]),
        Row("10 gibibytes, overhead", "overhead", Job("local", "gibibytes", 10)),
        two_threads("local", "writers"),
        two_threads("local", "senders"),
        Row("2 senders, against processes", "rate", Job("local", "senders", 2), Apart("senders")),
    ],
    "Scale-roce": on_any_link("roce"),
    "Scale-iwarp": on_any_link("iwarp"),
}
