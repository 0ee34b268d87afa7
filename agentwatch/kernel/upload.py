"""A compiled policy's tables, in the layout that the programs read."""

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from agentwatch.kernel import abi
from agentwatch.kernel.arena import Arena
from agentwatch.policy.tables import (
    MAX_AUTOMATA,
    PathLiteral,
    Tables,
    Target,
    TargetKind,
    TargetLiteral,
)


def pack_targets(targets: Iterable[Target]) -> bytes:
    packed = bytearray()
    for target in targets:
        address = mask = b""
        if target.network is not None:
            address, mask = target.network.network_address.packed, target.network.netmask.packed
        elif target.kind is TargetKind.HOST:
            address = abi.host_id(target.host or "")
        packed += abi.TARGET.pack(target.kind, target.bits, *target.ports, address, mask)
    return bytes(packed)


def pack_literals(literals: Sequence[PathLiteral | TargetLiteral]) -> bytes:
    heads, data = bytearray(), bytearray()
    for literal in literals:
        at = (abi.LITERAL.size * len(literals) + len(data)) // 4
        if isinstance(literal, PathLiteral):
            path = os.fsencode(literal.path)
            path = path.rstrip(b"/") if literal.tree else path
            kind = abi.LITERAL_TREE if literal.tree else abi.LITERAL_FILE
            heads += abi.LITERAL.pack(kind, literal.bits, at, len(path))
            data += path + bytes(-len(path) % 4)
        else:
            count = 1 + len(literal.within)
            heads += abi.LITERAL.pack(abi.LITERAL_TARGET, literal.target.bits, at, count)
            data += pack_targets((literal.target, *literal.within))
    return bytes(heads + data)


def put_profile(
    arena: Arena, owner: Hashable, generation: int, tables: Tables, inodes: Iterable[int] = ()
) -> int:
    """`inodes`: those of the generation's known files."""
    sieve = sum(1 << bit for bit in {inode % abi.SIEVE_BITS for inode in inodes})

    def padded(automata: Sequence[bytes]) -> list[int]:
        return [arena.put(each, owner) for each in automata] + [0] * (MAX_AUTOMATA - len(automata))

    profile = abi.PROFILE.pack(
        generation,
        len(tables.paths),
        len(tables.argvs),
        len(tables.targets),
        arena.put(pack_targets(tables.targets), owner),
        tables.scopes,
        *padded(tables.paths),
        *padded(tables.argvs),
        arena.put(sieve.to_bytes(abi.SIEVE_BITS // 8, "little"), owner),
    )
    return arena.put(profile, owner)


class PolicyEntry(NamedTuple):
    """`struct policy`. Responses are places in `abi.RESPONSES`, and profiles are in the arena."""

    audit: bool
    on_forbidden: int
    on_ungranted: int
    orchestrator: int
    residual: int
    narrowing: int = 0
    asks: bool = False
    refuses: bool = False
    by_inode: bool = False
    temporary: int = 0
    temporary_count: int = 0
    keeps: bool = False
    direct_dns: bool = False


def put_policy(arena: Arena, owner: Hashable, policy: PolicyEntry) -> int:
    return arena.put(abi.POLICY.pack(*policy), owner)


def adopt_profile(arena: Arena, run: int, offset: int) -> int:
    """Takes over a profile with all that it points to, and gives its generation."""
    fields = abi.PROFILE.unpack(_read(arena, offset, abi.PROFILE.size))
    generation: int = fields[0]
    for blob in (offset, fields[4], *filter(None, fields[6:])):
        arena.adopt(blob, (run, generation))
    return generation


def adopt_policy(arena: Arena, run: int, offset: int) -> int:
    policy = PolicyEntry._make(abi.POLICY.unpack(_read(arena, offset, abi.POLICY.size)))
    for profile in filter(None, (policy.orchestrator, policy.residual, policy.narrowing)):
        generation = adopt_profile(arena, run, profile)
    for blob in filter(None, (offset, policy.temporary)):
        arena.adopt(blob, (run, generation))
    return generation


def _read(arena: Arena, offset: int, size: int) -> bytes:
    """An earlier version's entry is shorter."""
    return arena.read(offset).ljust(size, b"\0")
