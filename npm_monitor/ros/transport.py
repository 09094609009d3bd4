"""Configure Fast DDS without shared memory, keeping the discovery range that ROS was given.

A process that is killed while it holds a shared-memory lock blocks its peers for about a second,
which would delay a takeover. rmw_fastrtps always adds shared memory under localhost discovery, so
that range is replaced by SYSTEM_DEFAULT and an equivalent XML profile.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from xml.etree.ElementTree import Element, ParseError, SubElement, parse, tostring

from rclpy.utilities import get_rmw_implementation_identifier

from npm_monitor.errors import InputError

_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
_MEMORY_MAP = Path("/proc/self/maps")
_TRANSPORT_ID = "npm_monitor_udp"


def is_shared_memory_mapped() -> bool:
    """Return whether this process maps a Fast DDS shared-memory segment."""
    return b"/dev/shm/fast" in _MEMORY_MAP.read_bytes()


@contextmanager
def udp_transport() -> Iterator[None]:
    """Wrap `rclpy.init` and the creation of the context's first node, to make it use UDP only.

    Does nothing for another RMW, for built-in transports that the user selected, or in a process
    that already maps shared memory, since Fast DDS loads profiles once per process.
    """
    if (
        "fastrtps" not in get_rmw_implementation_identifier()  # also loads the library
        or os.environ.get("FASTDDS_BUILTIN_TRANSPORTS", "") not in ("", "UDPv4")
        or os.environ.get("ROS2_EASY_MODE")
        or is_shared_memory_mapped()
    ):
        yield
        return
    prefix = "FASTRTPS" if b"/libfastrtps." in _MEMORY_MAP.read_bytes() else "FASTDDS"
    paths = _find_user_profiles(prefix)
    root = _read_profiles(paths)
    rtps = _ensure_path(_ensure_default_profile(root, "participant"), "rtps")
    if rtps.find("builtinTransports") is not None:
        yield
        return
    _replace_shared_memory(root, rtps)
    _announce_asynchronously(rtps, prefix)
    environment: dict[str, str | None] = {
        "FASTRTPS_DEFAULT_PROFILES_FILE": None,
        "SKIP_DEFAULT_XML_FILE": "1",
        # Used only if the profile is rejected: then no packet is sent before the check below.
        "FASTDDS_BUILTIN_TRANSPORTS": "SHM",
    }
    if _is_localhost_only():
        _restrict_to_localhost(root, rtps)
        environment |= {_RANGE: "SYSTEM_DEFAULT", "ROS_LOCALHOST_ONLY": None}
    with NamedTemporaryFile(prefix="npm_monitor_", suffix=".xml", buffering=0) as file:
        file.write(tostring(root, encoding="utf-8"))
        with _override_environment(environment | {f"{prefix}_DEFAULT_PROFILES_FILE": file.name}):
            yield
    if is_shared_memory_mapped():
        sources = "".join(f"{path}, " for path in paths)
        raise InputError(
            "Fast DDS maps shared memory, so it did not apply the UDP-only profile; check "
            f"{sources}ROS_STATIC_PEERS and any XMLPARSER error above, and that this process "
            "created no earlier node. FASTDDS_BUILTIN_TRANSPORTS=DEFAULT allows shared memory"
        )


def _find_user_profiles(prefix: str) -> list[Path]:
    """Return the XML files that Fast DDS would load, in its order."""
    names = [os.environ.get(f"{name}_DEFAULT_PROFILES_FILE") for name in ("FASTRTPS", prefix)]
    default = f"DEFAULT_{prefix}_PROFILES.xml"
    if Path(default).exists() and not os.environ.get("SKIP_DEFAULT_XML_FILE", "").startswith("1"):
        names.append(default)
    return list(dict.fromkeys(Path(name).resolve() for name in names if name))


def _read_profiles(paths: list[Path]) -> Element:
    """Merge XML files into one <dds> element with one <profiles> child, without namespaces."""
    root = Element("dds")
    profiles = SubElement(root, "profiles")
    SubElement(profiles, "transport_descriptors")  # must precede the participants that use it
    for path in paths:
        try:
            document = parse(path).getroot()
        except (OSError, ParseError, LookupError, ValueError) as error:
            raise InputError(f"{path}: cannot read this Fast DDS profile: {error}") from None
        for element in document.iter():
            element.tag = element.tag.rpartition("}")[2]
        for section in document if document.tag == "dds" else [document]:
            if section.tag in ("log", "types", "library_settings"):
                root.append(section)
            else:
                profiles.extend(section if section.tag == "profiles" else [section])
    return root


def _replace_shared_memory(root: Element, rtps: Element) -> None:
    """Remove the participant's SHM transports, and add UDPv4 where ROS or Fast DDS would."""
    descriptors = root.iter("transport_descriptor")
    types = {_get_text(item, "transport_id"): _get_text(item, "type") for item in descriptors}
    transports = _ensure_path(rtps, "userTransports")
    transports[:] = [item for item in transports if types.get(_get_text(item, ".")) != "SHM"]
    uses_builtin = _get_text(rtps, "useBuiltinTransports").lower() not in ("false", "0")
    _ensure_path(rtps, "useBuiltinTransports").text = "false"
    descriptor = _ensure_path(root, "profiles/transport_descriptors/transport_descriptor")
    _ensure_path(descriptor, "transport_id").text = _TRANSPORT_ID
    _ensure_path(descriptor, "type").text = "UDPv4"
    _ensure_path(descriptor, "sendBufferSize").text = _get_text(rtps, "sendSocketBufferSize") or "0"
    receive_size = _get_text(rtps, "listenSocketBufferSize") or "0"
    _ensure_path(descriptor, "receiveBufferSize").text = receive_size
    if uses_builtin or len(transports) == 0 or _is_localhost_only():
        SubElement(transports, "transport_id").text = _TRANSPORT_ID
    # Data sharing is shared memory too; RMW_FASTRTPS_USE_QOS_FROM_XML=1 enables it by default.
    for tags in (("data_writer", "publisher"), ("data_reader", "subscriber")):
        _ensure_default_profile(root, *tags)
        for profile in root[0]:
            if profile.tag in tags:
                _ensure_path(profile, "qos/data_sharing/kind").text = "OFF"


def _announce_asynchronously(rtps: Element, prefix: str) -> None:
    """Send discovery data from another thread. Any flow controller has that effect.

    Fast DDS sends its first announcement before it starts to receive. A peer replies only once,
    and if that reply is dropped, discovery waits up to 3 s for the peer's periodic announcement.
    """
    if prefix == "FASTDDS" and rtps.find("flow_controller_descriptor_list") is None:
        path = "flow_controller_descriptor_list/flow_controller_descriptor/name"
        _ensure_path(rtps, path).text = "npm_monitor"
    elif prefix == "FASTRTPS" and rtps.find("throughputController") is None:
        _ensure_path(rtps, "throughputController/bytesPerPeriod").text = str(2**31 - 1)  # no limit
        _ensure_path(rtps, "throughputController/periodMillisecs").text = "1000"


def _is_localhost_only() -> bool:
    is_requested = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    if os.environ.get("ROS_DISTRO") == "humble":  # has no discovery range
        return is_requested
    discovery_range = os.environ.get(_RANGE, "")
    if discovery_range in ("", "SUBNET", "SYSTEM_DEFAULT"):
        return is_requested
    return discovery_range != "OFF"  # rcl reads an invalid value as LOCALHOST


def _restrict_to_localhost(root: Element, rtps: Element) -> None:
    """Apply the discovery settings that rmw_fastrtps uses for localhost."""
    descriptor = _ensure_path(root, "profiles/transport_descriptors/transport_descriptor")
    if os.environ.get("ROS_DISTRO") == "humble":
        _ensure_path(descriptor, "interfaceWhiteList/address").text = "127.0.0.1"
        return
    _ensure_path(descriptor, "maxInitialPeersRange").text = "32"
    builtin = _ensure_path(rtps, "builtin")
    builtin[:] = [item for item in builtin if item.tag != "metatrafficMulticastLocatorList"]
    # An explicit unicast locator suppresses the default multicast locator.
    SubElement(_ensure_path(builtin, "metatrafficUnicastLocatorList"), "locator")
    ignores_peers = os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    peers = [] if ignores_peers else os.environ.get("ROS_STATIC_PEERS", "").split(";")
    for address in filter(None, [*peers, "127.0.0.1"]):
        locator = SubElement(_ensure_path(builtin, "initialPeersList"), "locator")
        _ensure_path(locator, "udpv4/address").text = address


def _ensure_default_profile(root: Element, *tags: str) -> Element:
    """Return the last default profile with one of `tags`, which Fast DDS uses; add one if needed."""
    for profile in reversed(root[0]):
        if profile.tag in tags and profile.get("is_default_profile") == "true":
            return profile
    return SubElement(root[0], tags[0], profile_name="npm_monitor", is_default_profile="true")


def _ensure_path(element: Element, path: str) -> Element:
    """Return the descendant at `path`, adding the elements that are missing."""
    for tag in path.split("/"):
        child = element.find(tag)
        element = SubElement(element, tag) if child is None else child
    return element


def _get_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


@contextmanager
def _override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables, or unset those whose value is None, and restore them on exit."""
    previous = {name: os.environ.pop(name) for name in values if name in os.environ}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(previous)
