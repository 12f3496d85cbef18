"""One loop over the verbs, written in C and in Rust."""

import os
import subprocess
from dataclasses import dataclass
from functools import cache
from typing import Literal

from .programs import Figures, json_figures
from .rig import SOURCES, Failure, Rig

ROOT = SOURCES.parent.parent


@cache
def rust_example(name: str) -> str:
    """Builds an example of this checkout's `ghostnic` crate."""
    build = ["cargo", "build", "--quiet", "--release", "--package", "ghostnic", "--example", name]
    try:
        subprocess.run(build, cwd=ROOT, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot build the example {name} with cargo: {error}") from error
    return str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples" / name)


@dataclass(frozen=True)
class VerbsLoop:
    """A test of verbs_loop.c or verbs_loop.rs."""

    name: Literal["C", "Rust"]
    test: str

    def measure(self, rig: Rig) -> Figures:
        if self.name == "C":
            program = [*rig.launcher(), rig.compiled("verbs_loop", "-libverbs")]
        else:
            program = ["env", f"GHOSTNIC_FABRIC={rig.directory / 'fabric'}", rust_example("verbs_loop")]
        return json_figures(rig.run_pair([*program, self.test], [*program, self.test]))
