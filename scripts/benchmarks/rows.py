"""What is compared with what, and the targets."""

import operator
from dataclasses import dataclass, replace
from typing import Literal

from .languages import VerbsLoop
from .programs import (
    Connections,
    ConversePingPong,
    Floor,
    Iperf,
    MpiPingPong,
    OpenDevice,
    Perftest,
    Program,
    Ucx,
    Via,
)

KIB, MIB = 1 << 10, 1 << 20
SIZE_NAMES = {8: "8 B", 256: "256 B", 4 * KIB: "4 KiB", 64 * KIB: "64 KiB", MIB: "1 MiB"}
LARGE = (64 * KIB, MIB)

# Runs are short, so that a program and its peer meet the machine in the same state.
ROUND_TRIPS = 20_000
WAKING_ROUND_TRIPS = 5_000
MPI_ROUND_TRIPS = 100_000
SMALL_MESSAGES = 500_000
STREAM_BYTES = 2 << 30

# The shortest that Linux gives by default: `base_slice_ns` on one CPU.
TIME_SLICE_MICROSECONDS = 700

UNITS = {
    "median": "µs",
    "p99": "µs",
    "p99.9": "µs",
    "slowest round trip": "µs",
    "rate": "M/s",
    "bandwidth": "MiB/s",
    "time": "ms",
    "resident": "MiB",
    "idle": "µs/s",
    "connections": "per s",
    "setup": "µs",
    "use": "µs",
    "teardown": "µs",
    "memory": "KiB",
    "parts": "ms/GiB",
    "whole": "ms/GiB",
    "overhead": "KiB/GiB",
}


@dataclass(frozen=True)
class Target:
    """A bound on the ratio to the peer, or on the figure itself in a row that has no peer."""

    relation: Literal["<", "≤", "≥"]
    bound: float

    def is_met(self, value: float) -> bool:
        return bool({"<": operator.lt, "≤": operator.le, "≥": operator.ge}[self.relation](value, self.bound))


@dataclass(frozen=True)
class Row:
    """One figure of `subject`, beside the same figure of `peer`."""

    name: str
    figure: str
    subject: Program
    peer: Program | None = None
    target: Target | None = None


CACHE_LINE = Floor("cache line", ("line",))
WAKE_UP = Floor("futex wake-up", ("wake",))


def perftest_row(figure: str, subject: Perftest, peer: Program, target: Target | None) -> Row:
    return Row(f"`{subject.name}` {SIZE_NAMES[subject.size]}", figure, subject, peer, target)


def send_latency(target: Target | None = None) -> Row:
    subject = Perftest("ib_send_lat", 8, ROUND_TRIPS)
    return perftest_row("median", subject, Ucx("tag_lat", 8, ROUND_TRIPS), target)


def write_latency(count: int, peer: Floor, target: Target | None = None) -> Row:
    return perftest_row("median", Perftest("ib_write_lat", 8, count), peer, target)


def send_rate(target: Target | None = None) -> Row:
    subject = Perftest("ib_send_bw", 8, SMALL_MESSAGES)
    return perftest_row("rate", subject, Ucx("tag_bw", 8, SMALL_MESSAGES), target)


def send_bandwidth(size: int, target: Target | None = None) -> Row:
    count = STREAM_BYTES // size
    return perftest_row("bandwidth", Perftest("ib_send_bw", size, count), Ucx("tag_bw", size, count), target)


def copy_bandwidth(program: str, size: int, target: Target | None = None) -> Row:
    count = STREAM_BYTES // size
    memcpy = Floor("`memcpy`", ("copy", str(size), str(count)))
    return perftest_row("bandwidth", Perftest(program, size, count), memcpy, target)


def vader(size: int, count: int) -> MpiPingPong:
    return MpiPingPong("Open MPI's `vader`", "--mca pml ob1 --mca btl vader,self", size, count)


def converse(size: int, count: int) -> Row:
    subject = ConversePingPong(size, count)
    return Row(f"Ping-pong {SIZE_NAMES[size]}", "median", subject, vader(size, count), Target("≤", 1))


def mpi_latency(target: Target) -> Row:
    verbs = "--mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self"
    subject = MpiPingPong("Open MPI on UCX", verbs, 8, MPI_ROUND_TRIPS, on_ghostnic=True)
    peer = vader(8, MPI_ROUND_TRIPS)
    return Row("MPI ping-pong 8 B", "median", subject, peer, target)


def on_tier(tier: str, row: Row) -> Row:
    assert isinstance(row.subject, Perftest)
    subject = replace(row.subject, settings=(f"GHOSTNIC_TIERS={tier}",))
    return replace(row, name=f"{row.name}, {tier}", subject=subject)


def with_second_thread(row: Row) -> Row:
    assert isinstance(row.subject, Perftest)
    return replace(row, name=f"{row.name}, second thread", subject=replace(row.subject, second_thread=True))


def ring_write_latency() -> list[Row]:
    median = on_tier("ring", write_latency(WAKING_ROUND_TRIPS, WAKE_UP, Target("<", 3)))

    def tail(figure: str, peer: Program | None, target: Target | None = None) -> Row:
        return Row(f"{median.name}, {figure}", figure, median.subject, peer, target)

    slowest = tail("slowest round trip", None, Target("<", TIME_SLICE_MICROSECONDS))
    return [median, tail("p99", WAKE_UP), tail("p99.9", WAKE_UP), slowest]


def large_transfers() -> list[Row]:
    one_sided = [copy_bandwidth("ib_write_bw", size) for size in LARGE] + [copy_bandwidth("ib_read_bw", MIB)]
    return [*one_sided, send_bandwidth(MIB)]


def overview() -> list[Row]:
    return [write_latency(WAKING_ROUND_TRIPS, CACHE_LINE), *large_transfers()]


def roce() -> list[Row]:
    def on_link(program: str, size: int, count: int, *settings: str) -> Perftest:
        return Perftest(program, size, count, ("GHOSTNIC_LINK=roce", *settings))

    def stream(program: str, *settings: str) -> Perftest:
        return on_link(program, 64 * KIB, STREAM_BYTES // 2 // (64 * KIB), *settings)

    ping = Floor("UDP ping-pong", ("udp-ping",))
    batched = Floor("batched UDP", ("udp-stream", str(STREAM_BYTES // 2 // (4 * KIB))))
    writes = stream("ib_write_bw")
    lossy = perftest_row(
        "bandwidth", stream("ib_write_bw", "GHOSTNIC_FAULT=drop:rate=1%"), writes, Target("≥", 0.5)
    )
    return [
        perftest_row("median", on_link("ib_send_lat", 8, ROUND_TRIPS), ping, Target("≤", 1.5)),
        perftest_row("bandwidth", writes, batched, Target("≥", 0.8)),
        replace(lossy, name=f"{lossy.name}, 1% loss"),
        perftest_row("median", on_link("ib_write_lat", 8, WAKING_ROUND_TRIPS), ping, None),
        *(
            perftest_row("bandwidth", stream(program), batched, None)
            for program in ("ib_read_bw", "ib_send_bw")
        ),
    ]


def iwarp() -> list[Row]:
    def on_link(program: str, size: int, count: int, *settings: str) -> Perftest:
        return Perftest(program, size, count, ("GHOSTNIC_LINK=iwarp", *settings), options=("-R",))

    def stream(program: str, target: Target | None, *settings: str) -> Row:
        subject = on_link(program, 64 * KIB, STREAM_BYTES // (64 * KIB), *settings)
        return perftest_row("bandwidth", subject, Iperf(STREAM_BYTES), target)

    ping, ucx = Floor("TCP ping-pong", ("tcp-ping",)), Ucx("tag_lat", 8, ROUND_TRIPS, "tcp")
    sends = perftest_row("median", on_link("ib_send_lat", 8, ROUND_TRIPS), ping, Target("≤", 1.3))
    checked = stream("ib_write_bw", None, "GHOSTNIC_NETDEV=lo")
    small = on_link("ib_write_bw", 8, SMALL_MESSAGES // 4)
    return [
        sends,
        replace(sends, name=f"{sends.name}, beside UCX", peer=ucx, target=Target("<", 1)),
        stream("ib_write_bw", Target("≥", 0.8)),
        replace(checked, name=f"{checked.name}, with CRC"),
        *(stream(program, None) for program in ("ib_read_bw", "ib_send_bw")),
        perftest_row("median", on_link("ib_write_lat", 8, WAKING_ROUND_TRIPS), ping, None),
        perftest_row("rate", small, Ucx("tag_bw", 8, small.count, "tcp"), None),
    ]


def rust() -> list[Row]:
    def row(test: str, figure: str, target: Target) -> Row:
        name = f"{test.replace('-', ' ').capitalize()} 8 B"
        return Row(name, figure, VerbsLoop("Rust", test), VerbsLoop("C", test), target)

    return [
        *(row(f"{verb}-latency", "median", Target("≤", 1.05)) for verb in ("send", "write")),
        *(row(f"{verb}-rate", "rate", Target("≥", 0.95)) for verb in ("send", "write")),
    ]


def via(link: str) -> list[Row]:
    def verbs(program: str, size: int, count: int) -> Perftest:
        options = ("-R",) if link == "iwarp" else ()
        return Perftest(program, size, count, (f"GHOSTNIC_LINK={link}",), options=options)

    writes = STREAM_BYTES // (64 * KIB) // (1 if link == "local" else 2)
    # With -R, the target of ib_write_bw polls until the end.
    target = ("polled",) if link == "iwarp" else ()
    ping = Via(link, ("ping", str(ROUND_TRIPS)))
    stream = Via(link, ("write", str(writes), str(64 * KIB), *target))
    sends = verbs("ib_send_lat", 8, ROUND_TRIPS)
    return [
        Row(f"Ping-pong 8 B, {link}", "median", ping, sends, Target("≤", 1.3)),
        Row(
            f"Write 64 KiB, {link}",
            "bandwidth",
            stream,
            verbs("ib_write_bw", 64 * KIB, writes),
            Target("≥", 0.9),
        ),
    ]


SECTIONS: dict[str, list[Row]] = {
    "Targets": [
        send_latency(Target("<", 1)),
        write_latency(ROUND_TRIPS, CACHE_LINE, Target("≤", 1.5)),
        send_rate(Target("≥", 1)),
        *(
            copy_bandwidth(program, size, Target("≥", 0.9))
            for program in ("ib_write_bw", "ib_read_bw")
            for size in LARGE
        ),
        *(send_bandwidth(size, Target("≥", 1.5)) for size in LARGE),
        *ring_write_latency(),
        mpi_latency(Target("≤", 2)),
        Row("Open device, time to open", "time", OpenDevice(), target=Target("<", 10)),
        Row("Open device, resident growth", "resident", OpenDevice(), target=Target("<", 4)),
        Row("Open device, CPU when idle", "idle", OpenDevice(), target=Target("≤", 0)),
        Row("Connections through librdmacm", "connections", Connections(), target=Target("≥", 5000)),
    ],
    "Tiers alone, each with the ring for what it cannot carry": [
        *(on_tier("ring", row) for row in [send_latency(), *large_transfers()]),
        *(on_tier(tier, row) for tier in ("attach", "map") for row in overview()),
    ],
    "Threaded programs": [with_second_thread(row) for row in [send_latency(), *overview()]],
    "Rust against C, with one loop in both": rust(),
    "RoCEv2 on loopback": roce(),
    "iWARP on loopback": iwarp(),
    "Converse against Open MPI": [converse(8, MPI_ROUND_TRIPS), converse(MIB, STREAM_BYTES // MIB)],
    "VIA against the verbs": [row for link in ("local", "roce", "iwarp") for row in via(link)],
}
