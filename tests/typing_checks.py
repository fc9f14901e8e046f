"""For mypy and pyright, not to be run. Both fail on an `ignore` that is not needed."""

from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import assert_type

from anyretry import (
    CircuitBreaker,
    Policy,
    RateLimit,
    Rule,
    Timeout,
    fallback,
    is_transient,
    retrying,
    time_left,
)

POLICY = Policy(
    max_delay=timedelta(seconds=2),
    retry_on=(is_transient, KeyError),
    guards=[CircuitBreaker(), RateLimit(5)],
)


class Users:
    policy = POLICY

    @retrying
    def bare(self, key: int) -> str:
        return str(key)

    @fallback(lambda error, self, key: "")
    @retrying(POLICY, attempts=5, retry_on=lambda error: error.status == 500)
    @CircuitBreaker()
    def get(self, key: int) -> str:
        return str(key)

    @retrying(policy_from=lambda self: self.policy)
    @Timeout(1)
    async def fetch(self, key: int) -> bytes:
        return bytes(key)

    @classmethod
    @retrying(POLICY)
    def connect(cls, url: str) -> "Users":
        return cls()

    @retrying(POLICY)
    @staticmethod
    def ping() -> bool:
        return True

    @retrying(resume=lambda last: {"after": last})
    def rows(self, after: int = 0) -> Iterator[int]:
        yield after

    @retrying()
    async def stream(self) -> AsyncIterator[str]:
        yield ""


async def inferred(users: Users) -> None:
    assert_type(users.bare(1), str)
    assert_type(users.get(key=1), str)
    assert_type(await users.fetch(1), bytes)
    assert_type(Users.connect(""), Users)
    assert_type(users.ping(), bool)
    assert_type(users.rows(), Iterator[int])
    assert_type(users.stream(), AsyncIterator[str])
    assert_type(POLICY.call(users.get, 1), str)
    assert_type(await POLICY.acall(users.fetch, 1), bytes)
    assert_type(POLICY.proxy(users, "get"), Users)
    assert_type(POLICY.replace(attempts=None).max_delay, float | None)
    assert_type(time_left(), float | None)
    async for attempt in POLICY:
        async with attempt:
            assert_type(attempt.number, int)


async def rejected(users: Users) -> None:
    users.bare("1")  # type: ignore[arg-type]
    users.get()  # type: ignore[call-arg]
    await users.fetch("1")  # type: ignore[arg-type]
    POLICY.call(users.get, "1")  # type: ignore[arg-type]
    Policy(attemps=3)  # type: ignore[call-arg]
    Policy(attempts="3")  # type: ignore[arg-type]
    Rule(429, max_time=1)  # type: ignore[call-arg]
    POLICY.replace(max_dealy=1)  # type: ignore[call-arg]
    retrying(attemps=3)  # type: ignore[call-overload]
    POLICY.attempts = 4  # type: ignore[misc]
