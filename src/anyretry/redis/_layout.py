"""What is stored in Redis, and the scripts that change it.

Workers of different releases share these keys, so a key's meaning never changes within a `VERSION`.
In scripts and in keys, times are microseconds on the server's clock. Text that a script cannot read
counts as nothing, and is written over.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from anyretry._guards.breaker.circuit import Circuit

VERSION = "v1"
_CIRCUIT_LIFE_MS = 24 * 60 * 60 * 1000
_LONGEST = 1e9  # Seconds. Much more would overflow a key's expiry.


class Script(NamedTuple):
    key: str  # Any others are in the same cluster slot.
    command: tuple[Any, ...]


def _script(source: bytes, keys: Sequence[str], *args: object) -> Script:
    # Not EVALSHA: a round trip serves many calls, and a restarted server needs no reloading.
    return Script(keys[0], ("EVAL", source, len(keys), *keys, *args))


def _micros(seconds: float) -> float:
    return max(min(seconds, _LONGEST), -_LONGEST) * 1e6


def start_of(prefix: str, kind: str) -> str:
    return f"{prefix}:{VERSION}:{kind}"


def key(prefix: str, kind: str, name: str) -> str:
    # The braces choose the cluster slot, so a name's own must be quoted.
    return f"{start_of(prefix, kind)}:{{{quote(name, safe='', errors='backslashreplace')}}}"


_NOW = b"""
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local function millis(micros) return string.format('%d', math.ceil(micros / 1e3)) end
"""

_BEAT = b"""%b
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if ARGV[3] == '1' then redis.call('ZREM', KEYS[1], ARGV[1]) end
redis.call('PEXPIRE', KEYS[1], millis(ARGV[2]))
return redis.call('ZCARD', KEYS[1])
""" % (_NOW,)


def beat(key: str, worker: str, life: float, *, leaving: bool) -> Script:
    """Say that a worker is alive. The reply is how many are."""
    return _script(_BEAT, [key], worker, _micros(life), int(leaving))


# A rate limit is one timestamp, as it is in one process: when the calls so far are paid for.
_TIMESTAMP = b"""%b
local function read(key)
  local when = tonumber(redis.call('GET', key) or '')
  return when and when > 0 and when < now + 4e15 and when or 0
end
local function write(key, when, slack)
  when = math.min(when, now + 2e15)
  local text = string.format('%%.2f', when)
  redis.call('SET', key, text, 'PX', millis(math.max(when + slack - now, 0) + 1e6))
  return text
end
""" % (_NOW,)

_BOOK = b"""%b
local slack = tonumber(ARGV[1])
local first = math.max(read(KEYS[1]), now - slack)
local length, count, reach = 0, 0, tonumber(ARGV[2])
while ARGV[6 + count] and first - now + length <= reach do
  length, count, reach = length + ARGV[6 + count], count + 1, tonumber(ARGV[3])
end
if count == 0 then return {math.ceil(first - now), 0, 0, ''} end
local spare = math.max(math.min(math.ceil(ARGV[4]), math.floor(now + ARGV[5] - first - length)), 0)
return {math.ceil(first - now), count, spare, write(KEYS[1], first + length + spare, slack)}
""" % (_TIMESTAMP,)


class Booking(NamedTuple):
    wait: float  # Until the first slot, booked or not. Less than 0 while there is burst to use.
    calls: int
    spare: float
    receipt: bytes


def book(
    key: str,
    lengths: Sequence[float],
    *,
    slack: float,
    first_within: float,
    rest_within: float,
    spare: float = 0,
    spare_within: float = 0,
) -> Script:
    """Book slots of these lengths, end to end, as far as each starts soon enough."""
    times = slack, first_within, rest_within, spare, spare_within, *lengths
    return _script(_BOOK, [key], *map(_micros, times))


def read_booking(reply: list[Any]) -> Booking:
    return Booking(reply[0] / 1e6, reply[1], reply[2] / 1e6, reply[3])


# The pause is in the timestamp, where every release looks. Its own key keeps refunds off it.
_AMEND = b"""%b
local slack, change, floor = tonumber(ARGV[1]), tonumber(ARGV[2]), now + ARGV[3]
if ARGV[4] == '1' then redis.call('DEL', KEYS[1], KEYS[2]) end
local paid, pause = read(KEYS[1]), read(KEYS[2])
if floor > now and floor > pause then write(KEYS[2], floor, 0) end
-- Unused slots can be taken back if they are the last, and unused burst if nobody is waiting.
if paid == tonumber(ARGV[6]) then paid = paid - ARGV[7]
elseif paid <= now + ARGV[5] then paid = paid - ARGV[8] end
paid = math.max(math.max(paid, now - slack) + change, now - slack, pause, floor)
write(KEYS[1], paid, slack)
return math.ceil(paid - now)
""" % (_TIMESTAMP,)


def amend(
    key: str,
    pause_key: str,
    *,
    slack: float,
    interval: float,
    change: float = 0,
    floor: float = -math.inf,
    reset: bool = False,
    unused: tuple[bytes, float, float] | None = None,
) -> Script:
    """Move the timestamp by `change`, and to at least `floor` from now.

    `unused` is a booking's receipt, the length of its end that goes back, and the burst in that.
    """
    receipt, length, burst = unused or (b"", 0, 0)
    times = _micros(slack), _micros(change), _micros(floor)
    unbooking = _micros(interval), receipt, _micros(length), _micros(burst)
    return _script(_AMEND, [key, pause_key], *times, int(reset), *unbooking)


def read_wait(reply: int) -> float:
    return reply / 1e6


# Each field is one worker's "demand claim expiry". A claim grows only into what the rest leave.
_CLAIM = b"""%b
local demand = tonumber(ARGV[2])
local demands, claims, workers = demand, 0, 1
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local theirs, claim, expiry = string.match(fields[i + 1], '^(%%d+) (%%d+) (%%d+)$')
  if not expiry or tonumber(expiry) < now then
    redis.call('HDEL', KEYS[1], fields[i])
  elseif fields[i] ~= ARGV[1] then
    demands, claims, workers = demands + theirs, claims + claim, workers + 1
  end
end
local claim = 0
if demand == 0 then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  claim = math.max(math.min(math.floor(1e6 * demand / demands), 1e6 - claims), 0)
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%%d %%d %%d', demand, claim, now + ARGV[3]))
  redis.call('PEXPIRE', KEYS[1], millis(ARGV[3]))
end
return {claim, workers, math.ceil(read(KEYS[2]) - now)}
""" % (_TIMESTAMP,)


class Claim(NamedTuple):
    part: float
    workers: int
    pause: float


def claim(key: str, pause_key: str, worker: str, demand: float, life: float) -> Script:
    """Claim a worker's part of the recent demand for a limit. No demand drops the claim."""
    return _script(_CLAIM, [key, pause_key], worker, math.ceil(_micros(demand)), _micros(life))


def read_claim(reply: list[int]) -> Claim:
    return Claim(reply[0] / 1e6, reply[1], reply[2] / 1e6)


# Each field is one worker's "held wanted ticket waits_until expiry". The worker states all of its
# own each time, so a lost reply or an emptied server is mended by the next run.
_LEASE = b"""%b
local limit, keep, wanted = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local ticket = tonumber(ARGV[5]) or now
local line, free, last, forgotten = {{wanted, false}}, limit, now + ARGV[7], ARGV[8] == '1'
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local held, theirs, since, waits_until, expiry =
    string.match(fields[i + 1], '^(%%d+) (%%d+) (%%d+) (%%d+) (%%d+)$')
  if not expiry or tonumber(expiry) < now or tonumber(expiry) > now + 2e15 then
    redis.call('HDEL', KEYS[1], fields[i])
  elseif fields[i] == ARGV[1] then
    forgotten = false
  else
    if tonumber(waits_until) < now then theirs = held end
    line[#line + 1] = {tonumber(theirs), tonumber(since) < ticket}
    free, last = free - held, math.max(last, expiry)
  end
end

-- Deal the places evenly, to none more than it wants. The odd ones go to the oldest tickets.
local level, odd, ahead = 0, 0, 0
repeat
  local hungry = 0
  odd, ahead = limit, 0
  for _, worker in ipairs(line) do
    odd = odd - math.min(worker[1], level)
    if worker[1] > level then hungry, ahead = hungry + 1, ahead + (worker[2] and 1 or 0) end
  end
  local rise = hungry > 0 and math.floor(odd / hungry) or 0
  level = level + rise
until rise == 0
local due = math.min(wanted, ahead < odd and level + 1 or level)

local held = forgotten and keep or math.max(keep, math.min(due, free))
if held == 0 and wanted == 0 then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  local row = {held, math.max(wanted, held), ticket, now + ARGV[6], now + ARGV[7]}
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%%d %%d %%d %%d %%d', unpack(row)))
  redis.call('PEXPIRE', KEYS[1], millis(last - now))
end
return {held, due, ticket, #line, forgotten and 1 or 0}
""" % (_NOW,)


class Lease(NamedTuple):
    held: int
    due: int  # Its fair part. It holds fewer, or more, until calls end.
    ticket: int
    workers: int
    was_forgotten: bool


def lease(
    key: str,
    worker: str,
    *,
    limit: int,
    keep: int,
    wanted: int,
    ticket: int | None,
    waits_for: float,
    life: float,
    is_known: bool,
) -> Script:
    """Hold on to `keep` of a bulkhead's places, and ask for `wanted` in all.

    If the worker `is_known`, and yet has no field, others' may be lost too, so it gets no more.
    """
    times = _micros(waits_for), _micros(life)
    return _script(_LEASE, [key], worker, limit, keep, wanted, ticket or "", *times, int(is_known))


def read_lease(reply: list[int]) -> Lease:
    return Lease(reply[0], reply[1], reply[2], reply[3], bool(reply[4]))


# Compare and swap, so that the breaker's rules stay in Python. Gives what the key then holds.
_SWAP = b"""%b
local held = redis.call('GET', KEYS[1]) or ''
if held == ARGV[1] and held ~= ARGV[2] then
  held = ARGV[2]
  redis.call('SET', KEYS[1], held, 'PX', ARGV[3])
elseif held ~= '' and redis.call('PTTL', KEYS[1]) < ARGV[3] / 2 then
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return {held, now}
""" % (_NOW,)


def swap(key: str, expected: bytes = b"", new: bytes = b"") -> Script:
    """With neither value, this only reads."""
    return _script(_SWAP, [key], expected, new, _CIRCUIT_LIFE_MS)


def read_swap(reply: tuple[bytes, int]) -> tuple[bytes, float]:
    return reply[0], reply[1] / 1e6


def dump(circuit: Circuit) -> bytes:
    forced = circuit.open_until == math.inf
    fields = {
        "era": circuit.era,
        "open_until": "forced" if forced else circuit.open_until,
        "probes": dict(circuit.probes),
        "passed": circuit.passed,
    }
    return json.dumps(fields).encode()


def load(text: bytes) -> Circuit | None:
    try:
        fields = json.loads(text)
        era, until, probes = fields["era"], fields["open_until"], fields["probes"]
        passed = tuple(fields["passed"])
        times = [*probes.values(), *([] if until in (None, "forced") else [until])]
        if all(map(math.isfinite, times)) and all(isinstance(id_, str) for id_ in (era, *passed)):
            until = math.inf if until == "forced" else until
            return Circuit(era, until, tuple(probes.items()), passed)
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        pass
    return None
