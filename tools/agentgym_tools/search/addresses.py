"""Which addresses the page reader may connect to."""

import ipaddress
from collections.abc import Iterable, Sequence

from agentgym.errors import AgentGymError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_NOT_PUBLIC = (
    ipaddress.ip_network("192.0.0.0/24"),  # Older Pythons call most of this block global.
    ipaddress.ip_network("168.63.129.16/32"),  # Azure's host agent, at a public address.
    ipaddress.ip_network("2002::/16"),  # 6to4, which can wrap any IPv4 address.
)


def parse_networks(networks: str | Iterable[str]) -> tuple[Network, ...]:
    listed = [networks] if isinstance(networks, str) else networks
    try:
        return tuple(ipaddress.ip_network(str(network), strict=False) for network in listed)
    except (TypeError, ValueError) as error:
        raise AgentGymError(
            f"The option allow lists addresses or networks, such as 10.1.0.0/16, not {networks!r}."
        ) from error


def is_allowed(address: str, allow: Sequence[Network] = ()) -> bool:
    """Is this numeric address on the public internet, or in one of the networks `allow`?"""
    target = _unwrap(ipaddress.ip_address(address))
    if any(target in network for network in allow):
        return True
    if target.version == 6 and target not in _GLOBAL_UNICAST:
        return False
    return (
        target.is_global
        and not target.is_multicast
        and not any(target in network for network in _NOT_PUBLIC)
    )


def _unwrap(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address
