"""A breaker's state, as a value, and the steps that change it.

Each step takes the time and gives the new circuit, or the same object if nothing changes. Taking a
step twice does no more than taking it once, so that a store can replay it on a newer circuit.
"""

import math
from typing import NamedTuple, Self

from anyretry._waiting.clock import between


class Circuit(NamedTuple):
    era: str = ""  # New at each opening and closing. An outcome counts only in its own era.
    open_until: float | None = None  # None while closed, and in the past while half-open.
    probes: tuple[tuple[str, float], ...] = ()  # Each running probe, and when it loses its place.
    passed: tuple[str, ...] = ()

    def stays_open_for(self, now: float) -> float:
        return 0.0 if self.open_until is None else max(between(now, self.open_until), 0.0)

    def has_probe(self, probe: str) -> bool:
        return any(probe == running for running, _ in self.probes)

    def shifted(self, seconds: float) -> Self:
        """Restate the times for a clock that is `seconds` ahead."""
        if self.open_until is None:
            return self
        probes = tuple((probe, until + seconds) for probe, until in self.probes)
        return self._replace(open_until=self.open_until + seconds, probes=probes)


def trip(circuit: Circuit, now: float, *, era: str, new_era: str, open_for: float) -> Circuit:
    # A worker that has yet to hear from its store knows no era.
    if circuit.open_until is None and era in ("", circuit.era):
        return Circuit(new_era, now + open_for)
    return circuit


def force_open(circuit: Circuit, now: float, *, new_era: str) -> Circuit:
    return Circuit(new_era, math.inf)


def reset(circuit: Circuit, now: float, *, new_era: str) -> Circuit:
    return Circuit(new_era)


def admit(circuit: Circuit, now: float, *, probe: str, probes: int, open_for: float) -> Circuit:
    if circuit.open_until is None or circuit.stays_open_for(now) or circuit.has_probe(probe):
        return circuit
    running = tuple(entry for entry in circuit.probes if between(now, entry[1]) > 0)
    if running and len(running) + len(circuit.passed) >= probes:
        return circuit
    return circuit._replace(probes=(*running, (probe, now + open_for)))


def settle(
    circuit: Circuit,
    now: float,
    *,
    era: str,
    probe: str,
    failed: bool | None,
    probes: int,
    open_for: float,
) -> Circuit:
    """End a probe. One that outran its place still counts, or a slow backend could never close."""
    others = tuple(entry for entry in circuit.probes if entry[0] != probe)
    if failed is None:
        return circuit._replace(probes=others) if circuit.has_probe(probe) else circuit
    if circuit.era != era or probe in circuit.passed:
        return circuit
    if failed:
        return Circuit(probe, now + open_for)
    if len(circuit.passed) + 1 >= probes:
        return Circuit(probe)
    return circuit._replace(probes=others, passed=(*circuit.passed, probe))
