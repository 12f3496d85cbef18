"""Starts the measured programs, pinned and under a deadline."""

import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

DEADLINE_SECONDS = 30
SOURCES = Path(__file__).parent


class Failure(Exception):
    """A program gave no figure."""


def two_cores() -> tuple[int, int]:
    """Two CPUs that we may use, of different physical cores if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise Failure("only one CPU is available, and the comparison needs two")

    def siblings(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    return first, next((cpu for cpu in others if siblings(cpu) != siblings(first)), others[0])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listeners() -> set[str]:
    """The kernel's listening TCP sockets, each as a hexadecimal ADDRESS:PORT."""
    tables = [table for table in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if table.exists()]
    sockets = (line.split() for table in tables for line in table.read_text().splitlines())
    return {fields[1] for fields in sockets if fields[3] == "0A"}


def is_of_a_fabric(listener: str) -> bool:
    """Whether its address is from 127.1.0.0 on. An iWARP listener has any port there."""
    address = listener.partition(":")[0]
    first, second, *_ = int(address, 16).to_bytes(len(address) // 2, sys.byteorder)
    return first == 127 and second != 0


class Process:
    """A program on the given CPUs. Leaving the `with` block ends it and its children."""

    def __init__(self, command: Sequence[str], cores: Sequence[int], seconds: int = DEADLINE_SECONDS) -> None:
        self.name = shlex.join(command)
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        # Files, since a pipe would wake us, and so disturb the cores, while the program runs.
        self.stdout, self.stderr = (tempfile.TemporaryFile("w+", errors="replace") for _ in range(2))  # noqa: SIM115
        self.child = subprocess.Popen(
            ["taskset", "--cpu-list", ",".join(map(str, cores)), *command],
            stdin=subprocess.DEVNULL,
            stdout=self.stdout,
            stderr=self.stderr,
            # Only a row may change the settings of what it measures.
            env={
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("GHOSTNIC_", "UCX_", "OMPI_MCA_"))
            },
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
        self.stdout.close()
        self.stderr.close()

    def output(self) -> str:
        self.stdout.seek(0)
        self.stderr.seek(0)
        return self.stdout.read() + self.stderr.read()

    def failure(self, what: str) -> Failure:
        return Failure("\n".join([f"{self.name} {what}", *self.output().splitlines()[-8:]]))

    def await_listening(self, port: int, earlier: set[str]) -> None:
        """Asks the kernel's tables, because the server would take a trial connection for its client."""
        while not any(new.endswith(f":{port:04X}") or is_of_a_fabric(new) for new in listeners() - earlier):
            if self.child.poll() is not None or time.monotonic() > self.deadline:
                raise self.failure("did not wait for its client")
            time.sleep(0.005)

    def finish(self) -> str:
        """Sleeps until the program succeeds, and returns what it printed. `Popen.wait` would poll."""
        with open(os.pidfd_open(self.child.pid)) as ended:
            if not select.select([ended], [], [], max(0, self.deadline - time.monotonic()))[0]:
                raise self.failure(f"did not finish in {self.seconds} s")
        if status := self.child.wait():
            raise self.failure(f"ended with status {status}")
        return self.output()


class Rig:
    """The binary under test, two cores, and a directory for the fabric and the compiled programs."""

    def __init__(self, ghostnic: Path, directory: Path) -> None:
        self.ghostnic = ghostnic
        self.directory = directory
        self.cores = two_cores()

    def compiled(self, name: str, *flags: str, compiler: str = "cc") -> str:
        binary = self.directory / name
        if not binary.exists():
            self.run([compiler, "-O2", "-pthread", "-o", str(binary), str(SOURCES / f"{name}.c"), *flags])
        return str(binary)

    def flags(self, package: str) -> list[str]:
        """What builds a program against one of ghostnic's libraries."""
        return self.run([*self.launcher(), "pkg-config", "--cflags", "--libs", package]).split()

    def launcher(self, *options: str) -> list[str]:
        return [str(self.ghostnic), "run", "--fabric", str(self.directory / "fabric"), *options, "--"]

    def run(self, command: Sequence[str], seconds: int = DEADLINE_SECONDS) -> str:
        with Process(command, self.cores, seconds) as process:
            return process.finish()

    def run_pair(self, server_command: Sequence[str], client_command: Sequence[str]) -> str:
        """Runs a server and its client on a core each, and returns what the client printed."""
        port, earlier = free_port(), listeners()
        with Process([*server_command, "-p", str(port)], self.cores[:1]) as server:
            server.await_listening(port, earlier)
            with Process([*client_command, "-p", str(port), "127.0.0.1"], self.cores[1:]) as client:
                output = client.finish()
            server.finish()
        return output
