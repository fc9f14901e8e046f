"""What is stored in Redis, and the scripts that change it. A change here needs a new `VERSION`."""

import json
import math
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from anyretry._guards.breaker.circuit import Circuit

VERSION = "v1"
_CIRCUIT_LIFE_MS = 24 * 60 * 60 * 1000


class Script(NamedTuple):
    source: bytes
    key: str
    args: tuple[str, ...]

    def packed(self) -> bytes:
        # Not EVALSHA: the scripts are short, and this way a restarted server needs no reloading.
        words = [b"EVAL", self.source, b"1", self.key.encode(), *map(str.encode, self.args)]
        return b"*%d\r\n%b" % (
            len(words),
            b"".join([b"$%d\r\n%b\r\n" % (len(w), w) for w in words]),
        )


@lru_cache(maxsize=1024)
def key(prefix: str, kind: str, name: str) -> str:
    # The braces choose the cluster slot, so a name's own must be quoted.
    return f"{prefix}:{VERSION}:{kind}:{{{quote(name, safe='', errors='backslashreplace')}}}"


# RateLimit's own arithmetic, in microseconds. It has to run on the server to be one round trip.
# Gives the wait for the next slot, negated if that is too long and the slot was not taken.
_RESERVE = b"""
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local slot = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now - ARGV[2])
if slot - now > tonumber(ARGV[3]) then return -math.ceil(slot - now) end
local life = math.ceil((slot + ARGV[1] + ARGV[2] - now) / 1e3) + 1e3
redis.call('SET', KEYS[1], string.format('%.2f', slot + ARGV[1]), 'PX', string.format('%d', life))
return math.max(math.ceil(slot - now), 0)
"""


def reserve(key: str, interval: float, slack: float, patience: float) -> Script:
    return Script(
        _RESERVE, key, (repr(interval * 1e6), repr(slack * 1e6), repr(min(patience, 1e9) * 1e6))
    )


def read_reservation(reply: int) -> tuple[bool, float]:
    return reply >= 0, abs(reply) / 1e6


# Compare and swap, so that the breaker's rules stay in Python. Gives what the key then holds.
_SWAP = b"""
local held = redis.call('GET', KEYS[1]) or ''
if held == ARGV[1] and held ~= ARGV[2] then
  held = ARGV[2]
  redis.call('SET', KEYS[1], held, 'PX', ARGV[3])
elseif held ~= '' and redis.call('PTTL', KEYS[1]) < ARGV[3] / 2 then
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
local time = redis.call('TIME')
return {held, time[1] * 1e6 + time[2]}
"""


def swap(key: str, expected: str = "", new: str = "") -> Script:
    """With neither value, this only reads."""
    return Script(_SWAP, key, (expected, new, str(_CIRCUIT_LIFE_MS)))


def read_swap(reply: tuple[bytes, int]) -> tuple[str, float]:
    return reply[0].decode(), reply[1] / 1e6


def dump(circuit: Circuit) -> str:
    forced = circuit.open_until == math.inf
    return json.dumps(
        {
            "era": circuit.era,
            "open_until": "forced" if forced else circuit.open_until,
            "probes": dict(circuit.probes),
            "passed": circuit.passed,
        }
    )


def load(text: str) -> Circuit | None:
    """Read a circuit. Junk counts as nothing, so that one key cannot take the whole store down."""
    try:
        fields = json.loads(text)
        until = math.inf if fields["open_until"] == "forced" else fields["open_until"]
        return Circuit(
            fields["era"], until, tuple(fields["probes"].items()), tuple(fields["passed"])
        )
    except (KeyError, TypeError, ValueError):
        return None
