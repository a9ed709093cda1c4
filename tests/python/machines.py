"""Builds the /proc, /sys, /dev, /run and /etc of imaginary machines, for `headrace check`."""

import json
import os
import shutil
import struct
from pathlib import Path

MIB = 1 << 20
GIB = 1 << 30
OPEN_DRIVER = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n"
CLOSED_DRIVER = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 2023\n"
OLD_DRIVER = CLOSED_DRIVER.replace("535.104.05", "470.256.02")


def config_space(acs_control):
    """A PCIe bridge's, with error reporting as its first extended capability and then ACS."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x140 << 20 | 1 << 16 | 0x0001)
    struct.pack_into("<IHH", space, 0x140, 1 << 16 | 0x000D, 0x5F, acs_control)
    return bytes(space)


class Machine:
    """Starts as a two-socket host with a kernel and udev, but no devices or data."""

    def __init__(self, root):
        self.root = Path(root)
        self.gpus = []
        self.endpoints = []
        self.disks = {}
        self.buses = 0
        self.nics = 0
        self.write("proc/cmdline", "BOOT_IMAGE=/vmlinuz ro quiet\n")
        self.write("proc/kallsyms", "0000000000000000 T _stext\n")
        self.write("proc/meminfo", "MemTotal: 1073741824 kB\nMemAvailable: 536870912 kB\n")
        self.write("proc/self/cgroup", "0::/\n")
        self.write("proc/self/mountinfo", "20 1 0:20 / /proc rw - proc proc rw\n")
        self.write("proc/sys/kernel/io_uring_disabled", "0\n")
        self.write("sys/devices/system/node/online", "0-1\n")
        self.limit_locked_memory("unlimited")
        for folder in ("run/udev/data", "sys/bus/pci/devices", "sys/class/iommu", "sys/fs/cgroup"):
            (self.root / folder).mkdir(parents=True)

    def write(self, path, content, mode="wb"):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(os.fsencode(content))

    def link(self, path, target):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def remove(self, path):
        path = self.root / path
        (shutil.rmtree if path.is_dir() and not path.is_symlink() else Path.unlink)(path)

    def files(self):
        found = (Path(top, name) for top, _, names in os.walk(self.root) for name in names)
        return sorted(path for path in found if not path.is_symlink())

    def limit_locked_memory(self, limit):
        self.write("proc/self/limits", f"Limit  Soft Limit\nMax locked memory  {limit}  bytes\n")

    def configure(self, **sections):
        self.write("etc/cufile.json", json.dumps(sections, indent=4))

    # A PCI device is named by its folder in sysfs, whose last part is its address.

    def host_bridge(self, node):
        self.buses += 1
        folder = Path(f"sys/devices/pci0000:{self.buses:02x}")
        self.write(folder / "numa_node", f"{node}\n")
        return folder

    def pci_device(self, parent, class_code, vendor=0x1000):
        self.buses += 1
        folder = parent / f"0000:{self.buses:02x}:00.0"
        self.write(folder / "class", f"0x{class_code:06x}\n")
        self.write(folder / "vendor", f"0x{vendor:04x}\n")
        self.write(folder / "numa_node", (self.root / parent / "numa_node").read_bytes())
        self.write(folder / "config", bytes(64))
        self.link(f"sys/bus/pci/devices/{folder.name}", folder)
        return folder

    def bridge(self, parent):
        return self.pci_device(parent, 0x060400)

    def switch(self, parent):
        """Adds a port to `parent` and a switch to that. Returns the switch's upstream port."""
        return self.bridge(self.bridge(parent))

    def endpoint(self, parent, class_code, vendor, port=True):
        folder = self.pci_device(self.bridge(parent) if port else parent, class_code, vendor)
        self.endpoints.append(folder)
        return folder

    def gpu(self, parent, model="NVIDIA H100 80GB HBM3", bar1=128 * GIB, port=True):
        folder = self.endpoint(parent, 0x030200, 0x10DE, port)
        unused = (0, 0, 0)
        bar0 = (1 << 44, (1 << 44) + 16 * MIB - 1, 0x14220C)
        bars = [bar0, unused, (1 << 45, (1 << 45) + bar1 - 1, 0x14220C), unused, unused, unused]
        lines = (" ".join(f"0x{number:016x}" for number in bar) + "\n" for bar in bars)
        self.write(folder / "resource", "".join(lines))
        self.write(f"proc/driver/nvidia/gpus/{folder.name}/information", f"Model: \t\t {model}\n")
        self.write("proc/driver/nvidia/version", OPEN_DRIVER)
        self.write("proc/driver/nvidia/params", 'RegistryDwords: ""\n')
        self.write("dev/nvidiactl", "")
        self.gpus.append(folder)
        return folder

    def nic(self, parent, port=True):
        folder = self.endpoint(parent, 0x020700, 0x15B3, port)
        name = f"mlx5_{self.nics}"
        self.nics += 1
        self.write(folder / f"infiniband/{name}/node_type", "1: CA\n")
        self.link(f"sys/class/infiniband/{name}", folder / "infiniband" / name)
        return folder

    def disk(self, parent, name):
        folder = Path(parent, name)
        number = f"259:{len(self.disks)}"
        self.write(folder / "dev", f"{number}\n")
        self.link(f"sys/dev/block/{number}", folder)
        self.disks[name] = folder
        return folder

    def nvme(self, parent, index, transport="pcie", multipath=False):
        """Adds the controller nvme`index` with its disk. One on a fabric has no parent."""
        folder = self.endpoint(parent, 0x010802, 0x144D) if parent else Path("sys/devices/virtual")
        owner = controller = folder / f"nvme/nvme{index}"
        self.write(controller / "transport", f"{transport}\n")
        self.write(controller / "subsysnqn", "nqn.test\n")
        if multipath:
            owner = Path(f"sys/devices/virtual/nvme-subsystem/nvme-subsys{index}")
            self.write(owner / "subsysnqn", "nqn.test\n")
            self.link(owner / controller.name, controller)
        self.link(self.disk(owner, f"nvme{index}n1") / "device", owner)
        return folder

    def partition(self, disk):
        self.write(self.disk(self.disks[disk], f"{disk}p1") / "partition", "1\n")
        return f"{disk}p1"

    def virtual_disk(self, name, members=(), level=None):
        folder = self.disk("sys/devices/virtual/block", name)
        if level:
            self.write(folder / "md/level", f"{level}\n")
        elif members:
            self.write(folder / "dm/name", "volume\n")
        for member in members:
            self.link(folder / "slaves" / member, self.disks[member])
        return name

    def mount(self, point, kind, source, options="rw", subtree="/"):
        """`source` is the name of a disk, or any other text."""
        number = "0:50"
        if source in self.disks:
            number = (self.root / self.disks[source] / "dev").read_text().strip()
            source = f"/dev/{source}"
        point = "".join(f"\\{ord(c):03o}" if c in " \t\n\\" else c for c in point)
        line = f"30 1 {number} {subtree} {point} rw,noatime shared:1 - {kind} {source} {options}\n"
        self.write("proc/self/mountinfo", line, "ab")

    def load_nvidia_fs(self, *drivers):
        self.write("proc/driver/nvidia-fs/version", "version: 2.26\n")
        self.write("proc/driver/nvidia-fs/devcount", "16\n")
        self.write("proc/driver/nvidia-fs/bridges", "")
        self.write("proc/driver/nvidia-fs/modules", "".join(f"{name}: 1.0\n" for name in drivers))
        self.write("dev/nvidia-fs0", "")

    def enable_iommu(self, domain_type):
        self.write("sys/class/iommu/dmar0/uevent", "")
        for group, folder in enumerate(self.endpoints):
            self.write(f"sys/kernel/iommu_groups/{group}/type", f"{domain_type}\n")
            self.link(folder / "iommu_group", f"sys/kernel/iommu_groups/{group}")


def nvme_server(root):
    """Tuned for GDS: on each socket two switches, each with two GPUs, two drives and two NICs."""
    machine = Machine(root)
    for index in range(4):
        switch = machine.switch(machine.host_bridge(node=index // 2))
        for slot in range(2):
            machine.gpu(switch)
            machine.nvme(switch, 2 * index + slot)
            machine.nic(switch)
    machine.load_nvidia_fs("nvme", "nvme_rdma")
    machine.mount("/", "ext4", machine.virtual_disk("sda"))
    machine.mount("/data", "ext4", machine.partition("nvme0n1"), "rw,data=ordered")
    stripe = machine.virtual_disk("md0", ["nvme2n1", machine.partition("nvme3n1")], "raid0")
    machine.mount("/raid", "xfs", stripe)
    machine.configure(properties={"allow_compat_mode": False})
    return machine


def small_server(root):
    """One GPU and one drive on a switch, ready for GDS."""
    machine = Machine(root)
    switch = machine.switch(machine.host_bridge(node=0))
    machine.gpu(switch)
    machine.nvme(switch, 0)
    machine.load_nvidia_fs("nvme")
    machine.mount("/data", "xfs", "nvme0n1")
    return machine


def iommu_server(root, domain_type="DMA-FQ"):
    machine = small_server(root)
    machine.enable_iommu(domain_type)
    return machine


def acs_server(root):
    """ACS is on at the GPU's port, and at one that leads to nothing."""
    machine = small_server(root)
    port = machine.gpus[0].parent
    spare = machine.bridge(port.parent)
    machine.write("proc/driver/nvidia-fs/bridges", f"{port.name}\n{spare.name}\n")
    return machine


def lustre_client(root):
    machine = Machine(root)
    switch = machine.switch(machine.host_bridge(node=0))
    machine.gpu(switch)
    machine.nic(switch)
    machine.load_nvidia_fs("lnet")
    machine.limit_locked_memory(8 * MIB)
    machine.mount("/lustre", "lustre", "192.0.2.1@o2ib:/scratch", "rw,flock")
    machine.mount("/home", "nfs4", "filer:/home", "rw,vers=4.2,proto=tcp")
    return machine


def container(root):
    """Given the small server's GPU and drive, but neither nvidia-fs's devices nor udev."""
    machine = small_server(root)
    machine.write(".dockerenv", "")
    machine.remove("dev/nvidia-fs0")
    machine.remove("run/udev")
    machine.write("proc/kallsyms", "")
    machine.write("sys/fs/cgroup/cpu.max", "400000 100000\n")
    machine.write("sys/fs/cgroup/memory.max", f"{16 * GIB}\n")
    machine.mount("/", "overlay", "overlay", "rw,lowerdir=/l/1:/l/2,upperdir=/u,workdir=/w")
    machine.write("etc/hosts", "")
    machine.mount("/etc/hosts", "xfs", "nvme0n1", subtree="/containers/1/hosts")
    return machine


def p2pdma_server(root):
    machine = small_server(root)
    machine.remove("proc/driver/nvidia-fs")
    machine.remove("dev/nvidia-fs0")
    machine.write("proc/kallsyms", "0000000000000000 T pci_p2pdma_add_resource\n", "ab")
    machine.write("proc/driver/nvidia/params", 'RegistryDwords: "RMForceStaticBar1=1"\n')
    switch_on = {"use_pci_p2pdma": True}
    machine.configure(properties=switch_on, block={"nvme": switch_on})
    return machine


def grace_server(root):
    """Its drive reaches the GPU over the C2C link, with neither nvidia-fs nor P2PDMA."""
    machine = Machine(root)
    host = machine.host_bridge(node=0)
    machine.gpu(host, "NVIDIA GH200 480GB")
    machine.write("proc/driver/nvidia/version", OPEN_DRIVER.replace("x86_64", "aarch64"))
    machine.nvme(host, 0, multipath=True)
    machine.mount("/data", "xfs", "nvme0n1")
    switch_on = {"use_pci_p2pdma": True}
    machine.configure(properties=switch_on, block={"nvme": switch_on})
    return machine


def virtual_machine(root):
    """A cloud's: one node, and every device straight on the root bus."""
    machine = Machine(root)
    machine.write("sys/devices/system/node/online", "0\n")
    bus = machine.host_bridge(node=-1)
    machine.nic(bus, port=False)
    machine.gpu(bus, port=False)
    machine.mount("/", "ext4", machine.virtual_disk("vda"))
    return machine
