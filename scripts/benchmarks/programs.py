"""The measured programs. Each gives named figures: microseconds one way, MiB/s, millions of messages a second."""

import csv
import json
import re
import statistics
from dataclasses import dataclass
from typing import Protocol

from .rig import Failure, Rig

Figures = dict[str, float]


class Program(Protocol):
    @property
    def name(self) -> str: ...

    def measure(self, rig: Rig) -> Figures: ...


def find(pattern: str, output: str) -> list[str]:
    if found := re.findall(pattern, output, re.MULTILINE):
        return found
    raise Failure("\n".join([f"nothing matches {pattern} in:", *output.splitlines()[-8:]]))


def json_figures(output: str) -> Figures:
    return {name: float(value) for name, value in json.loads(find(r"^\{.*\}$", output)[0]).items()}


@dataclass(frozen=True)
class Perftest:
    """A program of perftest on ghostnic. `settings` are NAME=VALUE pairs for the environment."""

    name: str
    size: int
    count: int
    settings: tuple[str, ...] = ()
    second_thread: bool = False
    options: tuple[str, ...] = ()

    def measure(self, rig: Rig) -> Figures:
        return self.latency(rig) if self.name.endswith("_lat") else self.bandwidth(rig)

    def run(self, rig: Rig, *options: str) -> str:
        program = [self.name, "--CPU-freq", f"--size={self.size}", f"--iters={self.count}", *options]
        program += self.options
        if self.second_thread:
            library = rig.compiled("second_thread", "-shared", "-fPIC")
            program = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', library, *program]
        server = ["env", *self.settings, *rig.launcher(), *program]
        client = ["env", *self.settings, *rig.launcher("--require-traffic"), *program]
        output = rig.run_pair(server, client)
        if self.second_thread:
            find("^second thread started$", output)
        return output

    def latency(self, rig: Rig) -> Figures:
        # The summary has only two decimals, and leaves out the two slowest samples.
        samples = [float(sample) for sample in find(r"^\d+, (\S+)$", self.run(rig, "--report-unsorted"))]
        thousandths = statistics.quantiles(samples, n=1000, method="inclusive")
        # Perftest halves the round trips of sends and writes.
        legs = 2 if self.name in ("ib_send_lat", "ib_write_lat") else 1
        return {
            "median": statistics.median(samples),
            "p99": thousandths[989],
            "p99.9": thousandths[998],
            "slowest round trip": max(samples) * legs,
        }

    def bandwidth(self, rig: Rig) -> Figures:
        *_, mean, rate = find(rf"^ *{self.size}\s+{self.count}\s.*$", self.run(rig, "--noPeak"))[0].split()
        return {"bandwidth": float(mean), "rate": float(rate)}


@dataclass(frozen=True)
class Ucx:
    """A test of `ucx_perftest`."""

    test: str
    size: int
    count: int
    transports: str = "sm"

    @property
    def name(self) -> str:
        return f"UCX `{self.test}`"

    def measure(self, rig: Rig) -> Figures:
        server = ["env", f"UCX_TLS={self.transports}", "ucx_perftest"]
        amounts = ["-s", str(self.size), "-n", str(self.count), "-w", str(self.count // 10)]
        output = rig.run_pair(server, [*server, "-t", self.test, *amounts, "-f", "-v"])
        (result,) = csv.DictReader(find(r"^iterations,.*\n\d+,.*$", output)[0].splitlines())
        return {
            "median": float(result["50.0_percentile_lat"]),
            "bandwidth": float(result["overall_bw"]),
            "rate": float(result["overall_mr"]) / 1e6,
        }


@dataclass(frozen=True)
class Iperf:
    """One TCP stream of `iperf3`, as its receiver measures it."""

    total_bytes: int
    name: str = "`iperf3`"

    def measure(self, rig: Rig) -> Figures:
        server = ["iperf3", "--server", "--one-off"]
        # The address comes last.
        client = ["sh", "-c", f'exec iperf3 --json --bytes {self.total_bytes} "$0" "$1" --client "$2"']
        received = json.loads(rig.run_pair(server, client))["end"]["sum_received"]
        return {"bandwidth": received["bits_per_second"] / 8 / (1 << 20)}


@dataclass(frozen=True)
class MpiPingPong:
    """mpi_pingpong.c on two ranks of Open MPI. `transport` is the options of `mpirun` that choose one."""

    name: str
    transport: str
    size: int
    count: int
    on_ghostnic: bool = False

    def measure(self, rig: Rig) -> Figures:
        program = [rig.compiled("mpi_pingpong", compiler="mpicc"), str(self.size), str(self.count)]
        # Each rank gets a core by `taskset`, since mpirun's own binding ignores the CPUs that it was given.
        first, second = (["-np", "1", "taskset", "--cpu-list", str(core), *program] for core in rig.cores)
        placement = [
            "--allow-run-as-root",
            "--bind-to",
            "none",
            "--oversubscribe",
            "--mca",
            "mpi_yield_when_idle",
            "0",
        ]
        launcher = rig.launcher("--require-traffic") if self.on_ghostnic else []
        mpirun = ["mpirun", *placement, *self.transport.split(), *first, ":", *second]
        return json_figures(rig.run([*launcher, *mpirun]))


@dataclass(frozen=True)
class ConversePingPong:
    """converse_pingpong.c on two processors, with a core each."""

    size: int
    count: int
    name: str = "libconverse"

    def measure(self, rig: Rig) -> Figures:
        program = [rig.compiled("converse_pingpong", *rig.flags("converse")), str(self.size), str(self.count)]
        first, second = (["-n", "1", "taskset", "--cpu-list", str(core), *program] for core in rig.cores)
        launcher = rig.launcher("--require-traffic")
        return json_figures(rig.run([*launcher, "mpiexec.mpich", *first, ":", *second]))


@dataclass(frozen=True)
class Via:
    """via_loop.c, built as a user would build it."""

    link: str
    arguments: tuple[str, ...]
    name: str = "libvipl"

    def measure(self, rig: Rig) -> Figures:
        flags = rig.flags("vipl")
        launcher = rig.launcher("--link", self.link, "--require-traffic")
        return json_figures(rig.run([*launcher, rig.compiled("via_loop", *flags), *self.arguments]))


@dataclass(frozen=True)
class Floor:
    """A limit of the machine, from floor.c."""

    name: str
    arguments: tuple[str, ...]

    def measure(self, rig: Rig) -> Figures:
        return json_figures(rig.run([rig.compiled("floor"), *self.arguments]))


@dataclass(frozen=True)
class OpenDevice:
    """The costs of an open device, from open_device.c."""

    name: str = "open_device"

    def measure(self, rig: Rig) -> Figures:
        return json_figures(rig.run([*rig.launcher(), rig.compiled(self.name, "-libverbs")]))


@dataclass(frozen=True)
class Connections:
    """How fast two processes connect, from connections.c."""

    name: str = "connections"

    def measure(self, rig: Rig) -> Figures:
        return json_figures(rig.run([*rig.launcher(), rig.compiled(self.name, "-libverbs", "-lrdmacm")]))
