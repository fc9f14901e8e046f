"""Virtual time and injected faults, for tests and rehearsals."""

from anyretry.testing._faults import Faults, inject
from anyretry.testing._time import VirtualClock, virtual_time

__all__ = ["Faults", "VirtualClock", "inject", "virtual_time"]
