"""Moves data both ways between two of Mooncake's transfer engines, each in a process of its own.

Run without arguments, it is the initiator, and starts itself again as the target.
"""

import ctypes
import importlib
import random
import subprocess
import sys
from typing import Any

SIZE = 8 << 20
# Offsets and lengths that cover the buffer. The engine cuts them into slices of 64 KiB.
PIECES = [(0, 1), (1, 4095), (4096, 65537), (69633, SIZE - 69633)]


def require(condition: bool, what: str) -> None:
    if not condition:
        sys.exit(f"failed to {what}")


def pattern(seed: str) -> bytes:
    return random.Random(seed).randbytes(SIZE)


def start(contents: bytes) -> tuple[Any, "ctypes.Array[ctypes.c_char]"]:
    """An engine, and a registered buffer with the given contents."""
    engine = importlib.import_module("mooncake.engine").TransferEngine()
    require(engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "ghost0") == 0, "initialize")
    buffer = ctypes.create_string_buffer(contents, SIZE)
    require(engine.register_memory(ctypes.addressof(buffer), SIZE) == 0, "register")
    return engine, buffer


def target() -> None:
    engine, buffer = start(pattern("target"))
    print(f"127.0.0.1:{engine.get_rpc_port()}", ctypes.addressof(buffer), flush=True)
    sys.stdin.read()
    require(buffer.raw == pattern("initiator"), "receive what was written")
    require(engine.unregister_memory(ctypes.addressof(buffer)) == 0, "unregister")


def initiator() -> None:
    command = [sys.executable, __file__, "target"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdout
        segment, address = peer.stdout.readline().split()
        engine, buffer = start(bytes(SIZE))
        here, there = ctypes.addressof(buffer), int(address)

        for offset, length in PIECES:
            require(engine.transfer_sync_read(segment, here + offset, there + offset, length) == 0, "read")
        require(buffer.raw == pattern("target"), "read what the target holds")

        buffer.raw = pattern("initiator")
        sources, destinations, lengths = zip(*((here + at, there + at, length) for at, length in PIECES))
        require(engine.batch_transfer_sync_write(segment, sources, destinations, lengths) == 0, "write")
        require(engine.unregister_memory(here) == 0, "unregister")
    require(peer.returncode == 0, "satisfy the target")
    print(f"{SIZE} bytes verified each way")


if __name__ == "__main__":
    if sys.argv[1:] == ["target"]:
        target()
    else:
        initiator()
