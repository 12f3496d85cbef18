"""Checks that Python sees the device's part of /sys and /dev."""

import errno
import glob
import os
import stat
from pathlib import Path

DEVICE = Path("/sys/class/infiniband/ghost0")
NODE = Path("/dev/infiniband/uverbs0")

assert os.listdir(DEVICE.parent) == ["ghost0"]
assert os.listdir("/sys/class").count("infiniband") == 1
assert os.listdir("/dev").count("infiniband") == 1
assert sorted(glob.glob("/sys/class/infiniband*/*0")) == [str(DEVICE), "/sys/class/infiniband_verbs/uverbs0"]
assert [path.read_text() for path in DEVICE.glob("ports/*/state")] == ["4: ACTIVE\n"]
assert (DEVICE / "ports/1/gids/0") in [Path(top, name) for top, _, names in os.walk(DEVICE) for name in names]

assert DEVICE.is_symlink() and DEVICE.is_dir()
assert Path(os.path.realpath(f"{DEVICE}/../..", strict=True)).samefile(DEVICE / "device")
assert os.listdir(DEVICE / "device/net") == ["lo"]
assert stat.S_ISCHR(NODE.stat().st_mode) and stat.S_ISCHR(NODE.lstat().st_mode)
assert os.access(NODE, os.R_OK | os.W_OK)
assert not os.access(DEVICE / "node_guid", os.W_OK)

# A listing by descriptor is rewound afterwards, so the second one tests that too.
classes = os.open("/sys/class", os.O_RDONLY)
assert "infiniband_verbs" in os.listdir(classes) and "infiniband_verbs" in os.listdir(classes)
assert stat.S_ISDIR(os.stat("infiniband/ghost0/ports", dir_fd=classes).st_mode)

for path, mode, expected in [("absent", "r", errno.ENOENT), ("node_guid", "w", errno.EACCES)]:
    try:
        open(DEVICE / path, mode).close()
    except OSError as error:
        assert error.errno == expected, error
    else:
        raise AssertionError(f"opened {path}")

os.chdir(DEVICE)
print(Path("node_type").read_text(), end="")
