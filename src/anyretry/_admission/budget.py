from anyretry._admission.stateful import Stateful
from anyretry._admission.window import Window
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock, resolve


class RetryBudget(Stateful):
    """Caps retries and hedges at a share of the traffic, so that an outage cannot multiply it.

    Give it to one or more policies as ``budget=``.

    :param ratio: Retries allowed for each first attempt in the window.
    :param min_per_second: Retries allowed on top of that, so that a quiet service can retry too.
    :param window: How many seconds back it counts.
    :param name: A label for its ``repr``.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    """

    def __init__(
        self,
        ratio: float = 0.2,
        min_per_second: float = 10,
        window: Duration = 10,
        *,
        name: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.ratio = checks.number("ratio", ratio)
        self.min_per_second = checks.number("min_per_second", min_per_second)
        self.window = checks.seconds("window", window, zero=False)
        self.name = checks.label("name", name)
        self._clock = resolve(clock)
        self._counts = Window(self.window, self._clock.now())
        super().__init__(
            ratio=ratio, min_per_second=min_per_second, window=window, name=name, clock=clock
        )

    def _deposit(self) -> None:
        with self._lock:
            self._current().calls += 1

    def _withdraw(self) -> bool:
        with self._lock:
            counts = self._current()
            allowed = self.ratio * counts.calls + self.min_per_second * self.window
            if counts.marked + 1 > round(allowed, 9):
                return False
            counts.marked += 1
            return True

    def _current(self) -> Window:
        if (now := self._clock.now()) >= self._counts.edge:
            self._counts.roll(now)
        return self._counts
