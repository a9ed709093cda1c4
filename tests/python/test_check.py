import collections
import functools
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import machines
from driver import BUILD
from machines import MIB, Machine

COMMAND = BUILD / "cli/headrace"
TOPICS = [
    *("gpu", "driver", "direct_path", "nvidia_fs", "p2pdma", "cufile", "iommu", "acs"),
    *("distance", "file_systems", "limits", "io_uring", "cufile_settings"),
]

# The check may ask cuFile for its version and nothing else.
CUFILE_STUB = """
#include <stdlib.h>
#define NEVER(name) void name(void) { abort(); }
NEVER(cuFileDriverOpen) NEVER(cuFileHandleRegister) NEVER(cuFileHandleDeregister)
NEVER(cuFileBufRegister) NEVER(cuFileBufDeregister) NEVER(cuFileRead) NEVER(cuFileWrite)
long cuFileGetVersion(int *version) { *version = VERSION; return 0; }
"""


class Result:
    """Parses the JSON, and holds every result to what the manual promises of all."""

    def __init__(self, output):
        document = json.loads(output)
        self.findings = document["findings"]
        self.gds, self.reason, self.first = map(document["verdict"].get, ("gds", "reason", "first"))
        topics = [finding["topic"] for finding in self.findings]
        assert topics == sorted(topics, key=TOPICS.index)
        assert set(topics) == set(TOPICS)
        for finding in self.findings:
            assert finding["meaning"]
            assert finding["remedy"] or finding["status"] in ("ok", "info")
        assert (self.gds == "impossible") == bool(self.subjects("problem"))
        assert self.first in self.findings if self.first else self.gds == "possible"

    def topic(self, topic):
        return [finding for finding in self.findings if finding["topic"] == topic]

    def find(self, topic, subject):
        (finding,) = (finding for finding in self.topic(topic) if finding["subject"] == subject)
        return finding

    def state(self, topic, subject):
        finding = self.find(topic, subject)
        return finding["status"], finding["value"]

    def setting(self, key):
        finding = self.find("cufile_settings", key)
        return finding["value"], finding["origin"]

    def subjects(self, status):
        return [finding["subject"] for finding in self.findings if finding["status"] == status]

    def distances(self):
        pairs = (finding for finding in self.topic("distance") if finding["gpu"])
        return {(pair["gpu"], pair["subject"].split()[0]): pair["value"] for pair in pairs}


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs the check with a stand-in for that version of cuFile, and returns what it printed."""

    @functools.cache
    def cufile_folder(version):
        folder = tmp_path_factory.mktemp("cufile")
        compiler = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-xc", "-"]
        subprocess.run(
            [*compiler, "-o", folder / "libcufile.so.0"], input=CUFILE_STUB, text=True, check=True
        )
        return folder

    def run(*arguments, cufile=1170, status=0, cwd=None, **variables):
        variables = {"LC_ALL": "C.UTF-8", "LD_LIBRARY_PATH": cufile_folder(cufile)} | variables
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
        done = subprocess.run(
            [COMMAND, "check", *arguments], env=variables, cwd=cwd, capture_output=True, timeout=60
        )
        assert done.returncode == status, done.stderr
        assert (done.stdout if status else done.stderr) == b""
        return (done.stderr if status else done.stdout).decode()

    return run


@pytest.fixture
def check(run, tmp_path):
    """Checks the machine that the test has built in its temporary folder."""
    return lambda **options: Result(run("--json", "--root", tmp_path, **options))


def test_a_tuned_server_has_nothing_to_mend(tmp_path, check):
    machine = machines.nvme_server(tmp_path)
    result = check()
    assert (result.gds, result.first) == ("possible", None)
    assert result.subjects("unknown") == ["queued I/O"]
    last = f"NVIDIA H100 80GB HBM3 at {machine.gpus[7].name}, NUMA node 1"
    assert result.state("gpu", "GPU7") == ("ok", last)
    assert result.state("gpu", "GPU7 BAR1") == ("ok", "128 GiB")
    assert result.state("driver", "module") == ("ok", "580.65.06, open")
    assert result.state("direct_path", "storage to GPU") == ("ok", "nvidia-fs")
    assert result.state("nvidia_fs", "module") == ("ok", "2.26")
    assert result.state("nvidia_fs", "storage drivers") == ("info", "nvme, nvme_rdma")
    assert result.state("cufile", "library")[1].startswith("1.17 at /")
    assert result.state("iommu", "mode") == result.state("acs", "bridges") == ("ok", "off")
    data = "ext4 on /dev/nvme0n1p1 (rw,noatime,data=ordered)"
    assert result.state("file_systems", "/data") == ("ok", data)
    assert result.state("file_systems", "ready for GDS") == ("ok", "2 of 3")
    assert collections.Counter(result.distances().values()) == {"PIX": 32, "PHB": 32, "SYS": 64}


def test_the_text_fits_a_large_server_and_ends_with_the_verdict(tmp_path, run):
    machines.nvme_server(tmp_path)
    text = run("--root", tmp_path)
    assert re.findall(r"^\w+$", text, re.MULTILINE) == [*TOPICS, "verdict"]
    distances = text.split("\ndistance\n")[1].split("\n\n")[0].splitlines()
    assert distances[0].split() == [f"GPU{index}" for index in range(8)]
    assert distances[3].split()[0] == "nvme2"
    assert distances[3].split()[3:] == ["PHB", "PHB", "PIX", "PIX", *["SYS"] * 4]
    assert distances[3].index("PIX") == distances[0].index("GPU2")
    assert len(distances) < 25
    assert max(map(len, distances)) <= 100
    assert "GPUDirect Storage can work here" in text.split("\nverdict\n")[1]


def test_each_distance(tmp_path, check):
    machine = Machine(tmp_path)
    host = machine.host_bridge(node=0)
    top = machine.switch(host)
    near, far = machine.switch(top), machine.switch(top)
    machine.gpu(near)
    places = [near, top, far, host, *map(machine.host_bridge, (0, 1, -1))]
    for index, parent in enumerate(places):
        machine.nvme(parent, index)
    card = machine.nic(near)
    machine.link(machine.pci_device(card.parent, 0x020700) / "physfn", card)
    expected = ["PIX", "PXB", "PXB", "PHB", "PHB", "SYS", "unknown", "PIX"]
    assert list(check().distances().values()) == expected


def test_a_gpu_with_no_device_on_its_node(tmp_path, check):
    machine = machines.small_server(tmp_path)
    machine.gpu(machine.host_bridge(node=1))
    first = check().first
    assert (first["topic"], first["subject"], first["status"]) == ("distance", "GPU1", "warning")


@pytest.mark.parametrize(
    ("domain_type", "argument", "state"),
    [
        ("DMA-FQ", "iommu=pt", ("warning", "translating")),
        ("identity", "", ("info", "passthrough")),
        ("", "iommu=pt", ("info", "passthrough")),
        ("", "iommu.passthrough=0", ("warning", "translating")),
        ("", "not_iommu=pt", ("unknown", "unknown")),
    ],
)
def test_iommu_on(tmp_path, check, domain_type, argument, state):
    machines.iommu_server(tmp_path, domain_type).write("proc/cmdline", f"ro {argument}\n")
    result = check()
    assert result.state("iommu", "mode") == state
    assert result.gds == "possible"
    assert state[0] != "warning" or "intel_iommu=off" in result.first["remedy"]


def test_acs_on_counts_only_between_a_gpu_and_storage(tmp_path, check):
    port = machines.acs_server(tmp_path).gpus[0].parent
    result = check()
    assert result.topic("acs") == [result.first]
    assert result.state("acs", port.name) == ("warning", "on")
    assert "setpci" in result.first["remedy"]


@pytest.mark.parametrize(
    ("config", "value"),
    [
        (machines.config_space(0x1D), "on"),
        (machines.config_space(0), "off"),
        (bytes(256), "off"),
        (machines.config_space(0x1D)[:64], "unknown"),
        (machines.config_space(0x1D)[:0x144], "unknown"),
        (bytes(256) + b"\x01\x00\x01\x10" * 960, "unknown"),
    ],
    ids=["on", "off", "conventional", "unprivileged", "truncated", "endless"],
)
def test_acs_from_config_space_without_nvidia_fs(tmp_path, check, config, value):
    machine = machines.p2pdma_server(tmp_path)
    for device in machine.endpoints:
        machine.write(device.parent / "config", config)
    assert {finding["value"] for finding in check().topic("acs")} == {value}


def test_a_lustre_client(tmp_path, check):
    machine = machines.lustre_client(tmp_path)
    result = check()
    assert result.gds == "possible"
    assert result.find("file_systems", "/lustre")["status"] == "ok"
    assert "proto=rdma" in result.find("file_systems", "/home")["remedy"]
    assert result.distances() == {("GPU0", "mlx5_0"): "PIX"}
    assert result.state("limits", "locked memory") == ("warning", "8 MiB")

    machine.load_nvidia_fs("nvme")
    result = check()
    assert (result.gds, "/lustre" in result.reason) == ("impossible", True)
    assert "Lustre client" in result.first["remedy"]


def test_a_container_and_its_mending(tmp_path, check):
    machine = machines.container(tmp_path)
    result = check()
    assert "nvidia-fs is loaded, but this process cannot open /dev/nvidia-fs0" in result.reason
    assert "container" in result.first["remedy"]
    assert result.state("limits", "CPU quota") == ("info", "4 cores")
    assert result.state("limits", "available memory") == ("info", "16 GiB")
    assert result.state("p2pdma", "kernel") == ("unknown", "unknown")
    assert result.state("file_systems", "/") == ("info", "overlay on overlay (rw,noatime)")
    assert [mount["subject"] for mount in result.topic("file_systems")[:-1]] == ["/data", "/"]

    machine.write("dev/nvidia-fs0", "")
    assert "/data. cuFile refuses its files while /run/udev" in check().reason
    assert "1.15 refuses every file" in check(cufile=1150).reason
    machine.write("run/udev/data/b259:0", "")
    assert check().gds == "possible"
    machine.remove("dev/nvidiactl")
    assert "--gpus" in check().first["remedy"]


def test_p2pdma_needs_no_nvidia_fs(tmp_path, check):
    machines.p2pdma_server(tmp_path)
    result = check()
    assert (result.gds, result.first) == ("possible", None)
    assert result.state("direct_path", "storage to GPU") == ("ok", "P2PDMA")
    assert result.find("file_systems", "/data")["meaning"] == "P2PDMA serves it."
    result = check(CUFILE_USE_PCIP2PDMA="false")
    assert "PCI P2PDMA is off in cufile.json" in result.reason
    assert "block.nvme.use_pci_p2pdma" in result.first["remedy"]


@pytest.mark.parametrize(
    ("path", "content", "gds", "subject"),
    [
        ("proc/kallsyms", "0 T _stext\n", "unknown", "storage to GPU"),
        ("proc/kallsyms", "", "unknown", "storage to GPU"),
        ("etc/cufile.json", '{"properties": {"use_pci_p2pdma": true}}', "unknown", "ready for GDS"),
        ("proc/driver/nvidia/params", 'RegistryDwords: ""\n', "possible", "static BAR1"),
        ("proc/driver/nvidia/version", machines.CLOSED_DRIVER, "possible", "module"),
        ("proc/driver/nvidia/version", machines.OLD_DRIVER, "unknown", "module"),
    ],
)
def test_what_p2pdma_depends_on(tmp_path, check, path, content, gds, subject):
    machines.p2pdma_server(tmp_path).write(path, content)
    result = check()
    assert (result.gds, result.first["subject"]) == (gds, subject)


def test_grace_needs_neither_nvidia_fs_nor_p2pdma(tmp_path, check):
    machines.grace_server(tmp_path)
    result = check()
    assert (result.gds, result.first) == ("possible", None)
    assert result.state("direct_path", "storage to GPU") == ("ok", "C2C")
    assert result.find("file_systems", "/data")["meaning"] == "C2C serves it."
    assert "use_pci_p2pdma to true" in check(CUFILE_USE_PCIP2PDMA="false").first["remedy"]


@pytest.mark.parametrize("kind", ["wekafs", "gpfs", "panfs"])
def test_rdma_from_user_space_is_left_to_a_probe(tmp_path, check, kind):
    machine = machines.virtual_machine(tmp_path)
    machine.remove("run/udev")
    machine.mount("/data", kind, "default")
    result = check(cufile=1150)
    assert (result.gds, "/data may have GDS" in result.reason) == ("unknown", True)
    assert "--probe" in result.first["remedy"]
    assert check(CUFILE_FORCE_COMPAT_MODE="true").gds == "impossible"


@pytest.mark.parametrize(
    ("kind", "source", "driver", "section"),
    [
        ("xfs", "sfd0n1", "sfxvdriver", {}),
        ("vendorfs", "cluster", "vendorfs", {}),
        ("xfs", "md1", "nvme", {"block": {"raid1": {"use_pci_p2pdma": True}}}),
        ("lustre", "server:/", "nvme", {"fs": {"lustre": {"use_pci_p2pdma": True}}}),
    ],
)
def test_storage_that_may_have_gds_is_not_ruled_out(tmp_path, check, kind, source, driver, section):
    machine = machines.small_server(tmp_path)
    machine.virtual_disk("sfd0n1")
    machine.virtual_disk("md1", ["nvme0n1"], "raid1")
    machine.mount("/data", kind, source)
    assert check().gds == "impossible"
    machine.load_nvidia_fs("nvme", driver)
    machine.configure(properties={"use_pci_p2pdma": True}, **section)
    assert check().gds == "unknown"


def test_p2pdma_is_in_doubt_under_multipath_and_raid(tmp_path, check):
    machine = machines.p2pdma_server(tmp_path)
    machine.nvme(machine.host_bridge(node=0), 1, multipath=True)
    machine.mount("/multipath", "xfs", "nvme1n1")
    machine.mount("/raid", "xfs", machine.virtual_disk("md0", ["nvme0n1"], "raid0"))
    result = check()
    assert "multipath=N" in result.find("file_systems", "/multipath")["remedy"]
    assert "through RAID" in result.find("file_systems", "/raid")["meaning"]
    machine.load_nvidia_fs("nvme")
    assert check().state("file_systems", "ready for GDS") == ("ok", "3 of 3")


@pytest.mark.parametrize(
    ("kind", "source", "options", "status", "words"),
    [
        ("ext4", "nvme0n1", "rw", "warning", "data=ordered"),
        ("ext4", "nvme0n1", "rw,data=writeback", "warning", "data=ordered"),
        ("btrfs", "nvme0n1", "rw", "info", "through host memory"),
        ("xfs", "dm-0", "rw", "info", "device mapper"),
        ("xfs", "md0", "rw", "info", "not NVMe"),
        ("xfs", "md1", "rw", "info", "RAID level"),
        ("xfs", "nvme1n1", "rw", "ok", "nvidia-fs"),
        ("xfs", "nvme2n1", "rw", "info", "not NVMe on PCIe or over RDMA"),
        ("xfs", "/dev/hidden", "rw", "unknown", "sysfs"),
        ("nfs", "filer:/", "rw,proto=rdma", "ok", "nvidia-fs"),
        ("nfs", "filer:/", "rw,proto=tcp,mountproto=rdma", "info", "only over RDMA"),
        ("beegfs", "beegfs_nodev", "rw", "warning", "neither"),
        ("wekafs", "default", "rw", "unknown", "user space"),
        ("fuse.s3fs", "s3fs", "rw", "info", "not known"),
    ],
)
def test_file_systems(tmp_path, check, kind, source, options, status, words):
    machine = machines.small_server(tmp_path)
    machine.load_nvidia_fs("nvme", "nvme_rdma", "rpcrdma")
    machine.nvme(None, 1, "rdma", multipath=True)
    machine.nvme(None, 2, "tcp")
    machine.virtual_disk("dm-0", ["nvme0n1"])
    machine.virtual_disk("md0", ["nvme0n1", machine.virtual_disk("sda")], "raid0")
    machine.virtual_disk("md1", ["nvme0n1"], "raid1")
    machine.mount("/data", kind, source, options)  # It covers the server's own.
    result = check()
    finding = result.find("file_systems", "/data")
    assert (finding["status"], words in finding["meaning"]) == (status, True)
    assert result.gds == {"ok": "possible", "unknown": "unknown"}.get(status, "impossible")


@pytest.mark.parametrize(
    ("denylist", "gds"),
    [
        ({"mounts": ["/data"]}, "impossible"),
        ({"devices": [None, "/dev/nvme0n1"]}, "impossible"),
        ({"filesystems": ["xfs"]}, "impossible"),
        ({"mounts": ["/data2"], "devices": 7}, "possible"),
    ],
)
def test_the_denylist(tmp_path, check, denylist, gds):
    machines.small_server(tmp_path).configure(denylist=denylist)
    assert check().gds == gds


def test_a_workstation(tmp_path, check):
    machine = Machine(tmp_path)
    host = machine.host_bridge(node=0)
    machine.pci_device(host, 0x030000, vendor=0x1A03)
    gpu = machine.gpu(host, "NVIDIA GeForce RTX 3090", bar1=256 * MIB)
    machine.pci_device(gpu.parent, 0x040300, vendor=0x10DE)
    machine.write("proc/driver/nvidia/version", machines.CLOSED_DRIVER)
    windows = ["0xfb000000 0xfbffffff 0x40200", "0xd0000000 0xdfffffff 0x14220c", "0x0 0x0 0x0"]
    machine.write(gpu / "resource", "\n".join([*windows, "0xe0000000 0xe1ffffff 0x14220c\n"]))
    result = check()
    assert [finding["status"] for finding in result.topic("gpu")] == ["warning", "warning"]
    assert result.state("gpu", "GPU0 BAR1") == ("warning", "256 MiB")
    assert result.state("driver", "module") == ("warning", "535.104.05, proprietary")

    machine.remove("proc/driver/nvidia")
    assert check().first["topic"] == "driver"


def test_a_virtual_machine(tmp_path, check, run):
    machine = machines.virtual_machine(tmp_path)
    result = check()
    assert result.distances() == {("GPU0", "mlx5_0"): "PHB"}
    assert result.state("acs", "bridges") == ("unknown", "unknown")
    verdict = " ".join(run("--root", tmp_path).split("\nverdict\n")[1].split())
    for words in ("cannot work here", "other routes", result.reason, "modprobe nvidia-fs"):
        assert words in verdict

    machine.remove("sys")
    assert "H100" in check().find("gpu", "GPU0")["value"]


def test_no_gpu(tmp_path, check):
    machine = Machine(tmp_path)
    machine.nvme(machine.host_bridge(node=0), 0)
    machine.load_nvidia_fs("nvme")
    result = check()
    assert (result.gds, result.reason) == ("impossible", "There is no NVIDIA GPU on the PCI bus.")
    assert result.distances() == {}


def test_an_empty_root_is_unknown(check):
    result = check()
    unknown = {finding["topic"] for finding in result.findings if finding["status"] == "unknown"}
    assert unknown == set(TOPICS) - {"direct_path", "cufile", "cufile_settings"}
    assert result.subjects("problem") == ["storage to GPU"]


@pytest.mark.parametrize(
    ("policy", "value"), [(0, "unknown"), (1, "restricted by sysctl"), (2, "disabled by sysctl")]
)
def test_io_uring_policy(tmp_path, check, policy, value):
    machines.small_server(tmp_path).write("proc/sys/kernel/io_uring_disabled", f"{policy}\n")
    result = check()
    assert (result.find("io_uring", "queued I/O")["value"], result.gds) == (value, "possible")


def put_folder(path, _):
    path.unlink()
    path.mkdir()


def cover_with_null(path, _):
    path.unlink()
    path.symlink_to(os.devnull)


def fill_with_words(path, _):
    path.write_bytes(b"no such thing\n" * 1000)


def fill_with_noise(path, generator):
    path.write_bytes(generator.randbytes(5000))


@pytest.mark.parametrize("spoil", [put_folder, cover_with_null, fill_with_words, fill_with_noise])
def test_what_cannot_be_read_is_unknown(tmp_path, check, spoil):
    machine = machines.iommu_server(tmp_path)
    generator = random.Random(0)
    for path in machine.files():
        if path.name not in ("class", "vendor"):
            spoil(path, generator)
    result = check()
    assert result.gds == "unknown"
    expected = {"GPU0", "GPU0 BAR1", "module", "mode", "bridges", "ready for GDS", "locked memory"}
    assert expected <= set(result.subjects("unknown"))


def test_a_garbled_list_of_drivers_rules_nothing_out(tmp_path, check):
    machines.small_server(tmp_path).write("proc/driver/nvidia-fs/modules", "lnet: 1.0\nnv")
    result = check()
    assert (result.gds, result.state("nvidia_fs", "storage drivers")[0]) == ("unknown", "unknown")


@pytest.mark.parametrize(
    "build", [machines.nvme_server, machines.container, machines.p2pdma_server]
)
def test_damaged_files_never_break_the_output(tmp_path, check, run, build):
    originals = {path: path.read_bytes() for path in build(tmp_path).files()}
    generator = random.Random(1)
    outcomes = set()
    for _ in range(25):
        damaged = generator.sample(list(originals), len(originals) // 3)
        for path in damaged:
            content = originals[path]
            cut = generator.randint(0, len(content))
            noise = bytes(generator.choices(b" \n\\-:,07\x1b\xff", k=generator.randint(0, 6)))
            path.write_bytes(content[:cut] + generator.choice([b"", noise + content[cut:]]))
        outcomes.add(tuple(check().subjects("unknown")))
        assert run("--root", tmp_path).replace("\n", "").isprintable()
        for path in damaged:
            path.write_bytes(originals[path])
    assert len(outcomes) > 5


def test_outside_text_stays_text(tmp_path, check, run):
    point = os.fsdecode(b'/a b\n\t\\"\x1b[2J\x7f\xff' + "\x9b\u202eé".encode())
    machines.small_server(tmp_path).mount(point, "xfs", "nvme0n1")
    assert check().find("file_systems", point)["status"] == "ok"
    text = run("--root", tmp_path, CUFILE_LOGGING_LEVEL="\x1b]0;title\x07")
    assert r"/a b\x0a\x09\"\x1b[2J\x7f\xff\xc2\x9b\xe2\x80\xaeé: xfs" in text
    assert text.replace("\n", "").isprintable()
    assert run("--root", tmp_path, LC_ALL="C").isascii()


def test_settings_come_from_defaults_then_the_file_then_the_environment(tmp_path, check):
    machines.small_server(tmp_path).write(
        "etc/cufile.json",
        """{ // A comment, with a "quote
            "logging": {"dir": "/var//log", "level": "WARN"}, /* and
            another */ "properties": {"io_batchsize": 64, "rdma_dc_key": "0xfeed"},
            "fs": {"lustre": {"posix_gds_min_kb": 4}}
        }""",
    )
    result = check(CUFILE_LOGGING_LEVEL="TRACE", CUFILE_LOGFILE_PATH="/log", CUFILE_IB_SL="3")
    assert result.state("cufile_settings", "file") == ("ok", f"{tmp_path}/etc/cufile.json")
    assert result.setting("execution.max_io_threads") == ("4", "default")
    assert result.setting("properties.io_batchsize") == ("64", "file")
    assert result.setting("logging.dir") == ("/var//log", "file")
    assert result.setting("fs.lustre.posix_gds_min_kb") == ("4", "file")
    assert result.setting("logging.level") == ("TRACE", "CUFILE_LOGGING_LEVEL")
    assert result.setting("CUFILE_LOGFILE_PATH") == ("/log", "CUFILE_LOGFILE_PATH")
    assert result.setting("CUFILE_IB_SL") == ("3", "CUFILE_IB_SL")
    assert result.setting("properties.rdma_dc_key") == ("(hidden)", "file")


def test_the_environment_can_choose_the_file_and_force_compatibility(tmp_path, check):
    machine = machines.small_server(tmp_path)
    other = tmp_path / "other.json"
    assert "CUFILE_ENV_PATH_JSON" in check(CUFILE_ENV_PATH_JSON=other).first["remedy"]
    machine.write(other, '{"properties": {"force_compat_mode": true}}')
    result = check(CUFILE_ENV_PATH_JSON=other)
    assert "force_compat_mode is on" in result.reason
    assert str(other) in result.first["remedy"]
    forced = check(CUFILE_FORCE_COMPAT_MODE="true")
    assert forced.first["remedy"] == "Unset CUFILE_FORCE_COMPAT_MODE."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n// one\n"logging": {"level": "WARN",}\n}', "line 3: "),
        ('{"properties": {\n\n\n"io_batchsize": "64"}}', "line 4: properties.io_batchsize must be"),
        ("\n[]", "line 2: expected an object"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(tmp_path, check, run, text, message):
    machines.small_server(tmp_path).write("etc/cufile.json", text)
    message = f"{tmp_path}/etc/cufile.json, {message}"
    result = check()
    assert (result.gds, message in result.reason) == ("impossible", True)
    assert result.setting("logging.level") == ("ERROR", "default")
    assert message in " ".join(run("--root", tmp_path).split())


def test_settings_without_effect(tmp_path, check):
    machine = machines.small_server(tmp_path)
    key, variable = "properties.allow_compat_mode", "CUFILE_ALLOW_COMPAT_MODE"
    result = check(cufile=1160, **{variable: "false"})
    assert (result.setting(key), result.subjects("warning")) == (("false", variable), [])
    result = check(cufile=1170, **{variable: "false"})
    assert (result.setting(key), result.subjects("warning")) == (("true", "default"), [variable])
    machine.configure(logging={"file": "/log"}, properties={"use_compat_mode": False})
    assert check().subjects("warning") == ["logging.file", "properties.use_compat_mode"]


def test_an_old_cufile_cannot_prove_the_route(tmp_path, check):
    machines.small_server(tmp_path)
    result = check(cufile=1140)
    assert (result.gds, result.first["remedy"]) == ("possible", "Install cuFile 1.15 or later.")
    assert check(cufile=1150).first is None


def test_no_cufile(tmp_path, check):
    machines.small_server(tmp_path)
    result = check(LD_LIBRARY_PATH="")
    if result.find("cufile", "library")["value"] != "not usable":
        pytest.skip("cuFile is installed on the system")
    assert (result.gds, "libcufile.so.0" in result.reason) == ("impossible", True)


def test_this_machine_with_nvidias_cufile_leaves_no_file(tmp_path, run):
    pattern = "nvidia/*/lib/libcufile.so.0"
    library = next((found for folder in sys.path for found in Path(folder).glob(pattern)), None)
    if library is None:
        pytest.skip("nvidia-cufile is not installed")
    result = Result(run("--json", cwd=tmp_path, LD_LIBRARY_PATH=library.parent))
    assert re.fullmatch(
        rf"1\.\d+ at {re.escape(str(library))}", result.state("cufile", "library")[1]
    )
    assert result.find("io_uring", "queued I/O")["status"] in ("ok", "warning")
    assert list(tmp_path.iterdir()) == []


def test_the_root_defaults_to_the_one_that_transfers_use(tmp_path, run):
    machines.small_server(tmp_path)
    assert run(HEADRACE_SYSTEM_ROOT=tmp_path) == run("--root", tmp_path)


def test_help_and_mistakes(tmp_path, run):
    assert run("--help").startswith("usage: headrace check")
    assert "cannot check 'nowhere': No such" in run("--root=nowhere", cwd=tmp_path, status=1)
    assert "Not a directory" in run("--root", COMMAND, status=1)
    assert "--root needs a value" in run("--root", status=2)
    assert "only options" in run("extra", status=2)
