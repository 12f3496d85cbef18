"""Takes the rounds, and judges each row."""

import sys
from dataclasses import dataclass, field
from statistics import median

from .programs import Figures, Program
from .rig import Failure, Rig
from .rows import Row


@dataclass
class Result:
    """A row's figures, one for each round."""

    row: Row
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    failed: bool = False

    def judged(self) -> list[float]:
        """What the target bounds. Ratios are taken within a round, since the machine drifts between them."""
        if self.row.peer is None:
            return self.ours
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        if self.row.target is None:
            return ""
        return "met" if self.row.target.is_met(median(self.judged())) else "MISSED"

    def is_good(self) -> bool:
        return self.verdict() in ("", "met")


def take_round(rig: Rig, results: list[Result], peer_first: bool) -> None:
    """Runs each subject and its peer back to back. Neighbouring rows with the same subject share a run."""
    figures: dict[Program, Figures] = {}
    for result in results:
        row = result.row
        if result.failed:
            continue
        if row.subject not in figures:
            figures = {}
        programs = [row.peer, row.subject] if peer_first else [row.subject, row.peer]
        try:
            for program in programs:
                if program and program not in figures:
                    figures[program] = program.measure(rig)
        except Failure as failure:
            print(f"compare: {row.name}: {failure}", file=sys.stderr)
            result.failed = True
            continue
        result.ours.append(figures[row.subject][row.figure])
        if row.peer:
            result.theirs.append(figures[row.peer][row.figure])
