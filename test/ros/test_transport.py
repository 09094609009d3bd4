"""Fast DDS transports and discovery range, over real DDS in separate processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest

pytest.importorskip("rclpy")

from npm_monitor.errors import InputError
from npm_monitor.ros import processes, transport

TIMEOUT_SECONDS = 60
RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
IS_HUMBLE = os.environ.get("ROS_DISTRO") == "humble"
LOCALHOST = {"ROS_LOCALHOST_ONLY": "1"} if IS_HUMBLE else {RANGE: "LOCALHOST"}
NODES = ["monitor", "switch", "plant", "controller", "marker", "reckless"]
UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
# Both ends of the veth pair stay in the namespace. The static neighbour avoids ARP traffic.
NETWORK_SETUP = """
for name in all default; do
    path=/proc/sys/net/ipv6/conf/$name/disable_ipv6
    [ ! -e $path ] || echo 1 > $path
done
ip link add lan type veth peer name sink
ip address add 192.0.2.1/24 dev lan
for name in lo lan sink; do ip link set $name up; done
ip route add default dev lan
ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev lan
echo ready
read line
"""
# Prints a JSON report once it has received a message from the node named argv[2].
PARTICIPANT = """
import glob, json, os, sys, tempfile
import rclpy
from std_msgs.msg import String
from npm_monitor.ros.participant import open_participant
from npm_monitor.ros.transport import is_shared_memory_mapped

def exchange_messages(node, executor):
    received = []
    publisher = node.create_publisher(String, sys.argv[1], 1)
    node.create_subscription(String, sys.argv[2], received.append, 1)
    node.create_timer(0.02, lambda: publisher.publish(String()))
    while not received:
        executor.spin_once()
    print(json.dumps({
        "shared_memory": is_shared_memory_mapped(),
        "environment_restored": os.environ == environment,
        "profile_files": glob.glob(tempfile.gettempdir() + "/*.xml"),
    }), flush=True)
    executor.spin()

environment = dict(os.environ)
if sys.argv[1] == "unchanged":
    rclpy.init(args=[])
    rclpy.get_global_executor().add_node(node := rclpy.create_node("unchanged"))
    exchange_messages(node, rclpy.get_global_executor())
with open_participant(sys.argv[1]) as node:
    exchange_messages(node, node.executor)
"""
WAIT_FOR_NODES = """
import sys, time
from npm_monitor.ros.participant import open_participant
with open_participant("observer") as node:
    while len(node.get_node_names()) <= int(sys.argv[1]):
        time.sleep(0.02)
    print("discovered", flush=True)
"""
REJOIN = """
import json, time
from npm_monitor.ros.participant import open_participant
durations = []
for _ in range(12):
    with open_participant("ours") as node:
        start = time.monotonic()
        while not node.count_publishers("unchanged"):
            time.sleep(0.005)
        durations.append(time.monotonic() - start)
        node.destroy_node()
print(json.dumps({"max_seconds": max(durations)}), flush=True)
"""
USER_PROFILE = """<?xml version="1.0" encoding="UTF-8"?>
<dds xmlns="http://www.eprosima.com"><profiles>
  <transport_descriptors>
    <transport_descriptor><transport_id>shm</transport_id><type>SHM</type></transport_descriptor>
    <transport_descriptor><transport_id>udp</transport_id><type>UDPv4</type></transport_descriptor>
  </transport_descriptors>
  <participant profile_name="user" is_default_profile="true"><rtps>
    <userTransports><transport_id>shm</transport_id><transport_id>udp</transport_id></userTransports>
    <useBuiltinTransports>false</useBuiltinTransports>
    <port><portBase>9000</portBase></port>
  </rtps></participant>
</profiles></dds>
"""


class Host:
    """Starts processes on loopback, or in a network namespace after `enter_namespace`."""

    def __init__(self, directory, stack, domain):
        self.directory, self.stack, self.prefix = directory, stack, []
        (directory / "tmp").mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name == "ROS_DISTRO" or not name.startswith(("ROS_", "FASTDDS_", "FASTRTPS_"))
        }
        self.environment |= {"ROS_LOG_DIR": str(directory), "TMPDIR": str(directory / "tmp")}
        self.environment |= {"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp", "ROS_DOMAIN_ID": str(domain)}

    def enter_namespace(self):
        if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
            pytest.skip("requires unshare, nsenter and ip")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        owner = self.stack.enter_context(
            subprocess.Popen([*UNSHARE, "sh", "-ec", NETWORK_SETUP], **pipes)
        )
        if not owner.stdout.readline():
            pytest.skip("network namespaces with a veth interface are not permitted")
        self.prefix = ["nsenter", f"--target={owner.pid}", "-U", "-n", "--preserve-credentials"]
        self.network = Path(f"/proc/{owner.pid}/net")

    def start_python(self, arguments, variables):
        assert self.prefix or variables.items() >= LOCALHOST.items(), "requires a namespace"
        log = self.directory / f"{time.monotonic_ns()}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self.prefix, sys.executable, *arguments],
                env=self.environment | variables,
                cwd=self.directory,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self.stack.callback(stop_process, process)
        return process

    def start_node(self, name, variables):
        arguments = ["--ros-args", "-p", "bundle:=water_tank"]
        return self.start_python(["-m", f"npm_monitor.ros.{name}_node", *arguments], variables)

    def start_participant(self, variables, name="ours", peer="ours"):
        return self.start_python(["-c", PARTICIPANT, name, peer], variables)

    def count_external_packets(self):
        rows = [line.split() for line in (self.network / "dev").read_text().splitlines()]
        return next(int(row[10]) for row in rows if row[0] == "lan:")


def stop_process(process):
    process.send_signal(signal.SIGINT)  # a clean exit removes the shared-memory files
    try:
        process.wait(3)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def domain():
    with patch.dict(os.environ):
        processes.isolate_ros_domain()
        return int(os.environ["ROS_DOMAIN_ID"])


@pytest.fixture
def host(tmp_path, domain):
    with ExitStack() as stack:
        yield Host(tmp_path, stack, domain)


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        is_running = process.poll() is None
        if result := condition():
            return result
        assert is_running and time.monotonic() < deadline, process.log.read_text()
        time.sleep(0.02)


def read_report(process):
    def find_report():
        return [line for line in process.log.read_text().splitlines() if line.endswith("}")]

    return json.loads(wait_until(find_report, process)[0])


@pytest.mark.parametrize("variables", [LOCALHOST, {}], ids=["localhost", "default"])
def test_no_node_maps_shared_memory(host, variables):
    if not variables:
        host.enter_namespace()
    nodes = [host.start_node(name, variables) for name in NODES]
    arguments = ["-c", WAIT_FOR_NODES, str(len(NODES))]
    observer = host.start_python(arguments, variables)
    wait_until(
        lambda: "discovered" in observer.log.read_text() or any(node.poll() for node in nodes),
        observer,
    )
    for node in nodes:
        assert node.poll() is None, node.log.read_text()
        assert "/dev/shm/fast" not in Path(f"/proc/{node.pid}/maps").read_text(), node.args


@pytest.mark.parametrize("variables", [LOCALHOST, {}], ids=["localhost", "default"])
def test_messages_pass_to_and_from_an_unchanged_peer(host, variables):
    if not variables:
        host.enter_namespace()
    peer = host.start_participant(variables, "unchanged", "ours")
    report = read_report(host.start_participant(variables, "ours", "unchanged"))
    assert report == {"shared_memory": False, "environment_restored": True, "profile_files": []}
    assert read_report(peer)["shared_memory"]


@pytest.mark.skipif(IS_HUMBLE, reason="Humble has no discovery range")
@pytest.mark.parametrize(
    ("variables", "sends_externally"),
    [
        ({RANGE: "LOCALHOST"}, False),
        ({"ROS_LOCALHOST_ONLY": "1"}, False),
        ({"ROS_LOCALHOST_ONLY": "1", "ROS_DISTRO": "humble"}, False),
        ({RANGE: "OFF"}, False),
        ({RANGE: "misspelt"}, False),
        ({RANGE: "LOCALHOST", "ROS_STATIC_PEERS": "localhost;192.0.2.2"}, True),
        ({}, True),
    ],
    ids=str,
)
def test_packets_leave_loopback_only_if_configured(host, variables, sends_externally):
    host.enter_namespace()
    assert not read_report(host.start_participant(variables))["shared_memory"]
    assert (host.count_external_packets() > 0) == sends_externally


@pytest.mark.parametrize("source", ["variable", "working_directory"])
def test_user_profile_is_kept_except_for_shared_memory(host, domain, source):
    host.enter_namespace()
    variables = dict(LOCALHOST)
    for prefix in ("FASTDDS", "FASTRTPS"):
        name = "user.xml" if source == "variable" else f"DEFAULT_{prefix}_PROFILES.xml"
        (host.directory / name).write_text(USER_PROFILE)
        variables |= {f"{prefix}_DEFAULT_PROFILES_FILE": name} if source == "variable" else {}
    assert not read_report(host.start_participant(variables))["shared_memory"]
    discovery_port = 9000 + 250 * domain + 10  # portBase + domainIDGain * domain + offsetd1
    assert f":{discovery_port:04X} " in (host.network / "udp").read_text()


def test_rejected_profile_stops_the_node_before_any_packet_leaves_loopback(host):
    host.enter_namespace()
    (host.directory / "user.xml").write_text(USER_PROFILE.replace("portBase", "misspelt"))
    node = host.start_node("switch", LOCALHOST | {"FASTRTPS_DEFAULT_PROFILES_FILE": "user.xml"})
    assert node.wait(TIMEOUT_SECONDS) == 2
    assert "user.xml" in node.log.read_text() and "UDP-only profile" in node.log.read_text()
    assert host.count_external_packets() == 0


def test_explicit_builtin_transports_keep_shared_memory(host):
    variables = LOCALHOST | {"FASTDDS_BUILTIN_TRANSPORTS": "DEFAULT"}
    assert read_report(host.start_participant(variables))["shared_memory"]


@pytest.mark.parametrize("content", [None, "<profiles>"], ids=["missing", "truncated"])
def test_unreadable_profile_is_an_input_error(tmp_path, monkeypatch, content):
    path = tmp_path / "user.xml"
    if content:
        path.write_text(content)
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(path))
    monkeypatch.delenv("FASTDDS_BUILTIN_TRANSPORTS", raising=False)
    monkeypatch.setattr(transport, "get_rmw_implementation_identifier", lambda: "rmw_fastrtps_cpp")
    monkeypatch.setattr(transport, "is_shared_memory_mapped", lambda: False)
    with pytest.raises(InputError, match="user.xml: cannot read"), transport.udp_transport():
        pass


def test_another_middleware_keeps_its_environment(monkeypatch):
    monkeypatch.setenv(RANGE, "LOCALHOST")
    monkeypatch.setattr(transport, "get_rmw_implementation_identifier", lambda: "rmw_zenoh_cpp")
    monkeypatch.setattr(transport, "is_shared_memory_mapped", lambda: False)
    expected = dict(os.environ)
    with transport.udp_transport():
        assert os.environ == expected


def test_discovery_does_not_wait_for_the_periodic_announcement_of_a_peer(host):
    """With a synchronous first announcement, about one start in three took up to 3 s."""
    read_report(host.start_participant(LOCALHOST, "unchanged", "unchanged"))
    process = host.start_python(["-c", REJOIN], LOCALHOST)
    assert read_report(process)["max_seconds"] < 1.5


def test_runs_at_the_same_time_never_share_a_domain_nor_take_the_users():
    code = """
import os
from npm_monitor.ros.processes import isolate_ros_domain
os.getpid = lambda: 41
isolate_ros_domain()
print(os.environ["ROS_DOMAIN_ID"], flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"ROS_DOMAIN_ID": "42"}
    runs = [subprocess.Popen([sys.executable, "-c", code], env=env, **pipes) for _ in range(3)]
    domains = {int(run.stdout.readline()) for run in runs}
    for run in runs:
        run.communicate(b"\n")
    assert len(domains - {42}) == 3
