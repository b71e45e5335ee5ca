"""Boots a Linux guest with several NUMA nodes and no network, runs one script in it, and returns what that prints."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import KEPT

PARTS = KEPT / "guest"  # from scripts/lib/guest.sh
QEMU = "qemu-system-x86_64"
PROLOGUE = """#!/busybox sh
/busybox mkdir -p /bin /proc /sys /dev && /busybox --install -s /bin && export PATH=/bin:/
mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup && echo +cpuset +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control
"""


def is_available():
    return shutil.which(QEMU) and (PARTS / "vmlinuz").exists()


def cpio(files):
    """An archive in the "newc" format, which Linux unpacks as its first file system."""
    folders = sorted({str(folder) for name in files for folder in Path(name).parents} - {"/"})
    entries = [(name, 0o40755, b"") for name in folders] + [(name, 0o100755, data) for name, data in files.items()]
    archive = bytearray()
    for number, (name, mode, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        path = name.lstrip("/").encode() + b"\0"
        fields = (number + 1, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(path), 0)
        for piece in b"070701" + b"".join(b"%08x" % field for field in fields) + path, data:
            archive += piece
            archive += bytes(-len(archive) % 4)
    return archive


def boot(folder, nodes, script, programs, inputs):
    """`nodes` has the CPUs and mebibytes of each. Programs and inputs appear in the root, under their own names."""
    programs = [*programs, PARTS / "busybox", PARTS / "numactl"]
    files = {f"/{path.name}": path.read_bytes() for path in (*programs, *inputs)}
    for program in programs:
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
        files.update({path: Path(path).read_bytes() for path in re.findall(r"(/\S+) \(0x", libraries)})
    files["/init"] = f"{PROLOGUE}{script}\npoweroff -f\n".encode()
    (folder / "initrd").write_bytes(cpio(files))

    command = [QEMU, *"-accel tcg -cpu max -nic none -display none -monitor none -serial stdio -no-reboot".split()]
    first_cpu = 0
    for index, (cpus, mebibytes) in enumerate(nodes):
        command += ["-object", f"memory-backend-ram,id=ram{index},size={mebibytes}M"]
        command += ["-numa", f"node,memdev=ram{index},cpus={first_cpu}-{first_cpu + cpus - 1}"]
        first_cpu += cpus
    command += ["-smp", f"{first_cpu},sockets={first_cpu}", "-m", str(sum(size for _, size in nodes))]
    command += ["-kernel", PARTS / "vmlinuz", "-initrd", folder / "initrd"]
    command += ["-append", "console=ttyS0 loglevel=0 panic=-1 transparent_hugepage=madvise numa_balancing=disable"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900, check=False)
    return result.stdout + result.stderr
