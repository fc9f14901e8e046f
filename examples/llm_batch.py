"""A batch of LLM calls through the openai SDK, against quotas of requests and of tokens.

The caller knows the quota of tokens, but not that of requests. The batch runs twice, with five
attempts for each call: on the SDK's own retries, and then under guards.
"""

import asyncio
import json
import logging
import random
import threading
import time
from contextlib import suppress

import openai
import servers

from anyretry import AdaptiveRate, Policy, RateLimit, retrying

PERIOD, REQUESTS, TOKENS = 1.0, 40, 8000  # Real quotas are for a minute. These keep the run short.
BATCH, WORKERS, ATTEMPTS, MAX_TOKENS = 200, 100, 5, 100


class Quota:
    """Fixed windows, which begin with the first request."""

    def __init__(self):
        self.lock = threading.Lock()
        self.began = self.window = None
        self.requests = self.tokens = self.refused = 0

    def charge(self, tokens):
        """Give 0 if the request is accepted, or else the seconds until the next window."""
        with self.lock:
            self.began = self.began or time.monotonic()
            window, past = divmod(time.monotonic() - self.began, PERIOD)
            if window != self.window:
                self.window, self.requests_left, self.tokens_left = window, REQUESTS, TOKENS
            if not self.requests_left or tokens > self.tokens_left:
                self.refused += 1
                return PERIOD - past
            self.requests_left -= 1
            self.tokens_left -= tokens
            self.requests += 1
            self.tokens += tokens
            return 0

    def used(self):
        windows = self.window + 1
        return self.requests / (windows * REQUESTS), self.tokens / (windows * TOKENS)


class Model(servers.Handler):
    quota = None

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        read = len(request["messages"][0]["content"].split())
        written = min(10 + read // 4, request["max_tokens"])
        if wait := self.quota.charge(read + written):
            error = {"message": "Rate limit reached", "code": "rate_limit_exceeded"}
            return self.reply_json(429, {"error": error}, retry_after_ms=int(wait * 1000) + 1)
        time.sleep(0.05)
        message = {"role": "assistant", "content": "word " * written}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        self.reply_json(200, reply | {"usage": usage | {"total_tokens": read + written}})

    def reply_json(self, status, body, **headers):
        self.reply(status, json.dumps(body).encode(), Content_Type="application/json", **headers)


async def ask(client, prompt):
    messages = [{"role": "user", "content": prompt}]
    return await client.chat.completions.create(
        model="example", messages=messages, max_tokens=MAX_TOKENS
    )


GUARDED = Policy(
    attempts=ATTEMPTS,
    guards=[
        AdaptiveRate(),
        RateLimit(
            TOKENS,
            per=PERIOD,
            cost=lambda client, prompt: len(prompt.split()) + MAX_TOKENS,
            actual_cost=lambda reply: reply.usage.total_tokens,
        ),
    ],
)


async def run_batch(title, url, call, max_retries):
    Model.quota = quota = Quota()
    sizes = random.Random(1).choices([20, 50, 100, 200, 400], [3, 4, 4, 2, 1], k=BATCH)
    prompts, replies, ended = ("word " * size for size in sizes), [], 0

    async def work():
        nonlocal ended
        for prompt in prompts:
            with suppress(openai.RateLimitError):
                replies.append(await call(client, prompt))
            ended += 1
            if ended % (BATCH // 5) == 0:
                print(f"{title}: {ended} of {BATCH} ended, {quota.refused} 429s so far", flush=True)

    client = openai.AsyncOpenAI(base_url=url, api_key="example", max_retries=max_retries)
    async with client:
        await asyncio.gather(*[work() for _ in range(WORKERS)])
    assert len(replies) == quota.requests
    assert sum(reply.usage.total_tokens for reply in replies) == quota.tokens
    return title, len(replies), quota


def main():
    logging.disable(logging.WARNING)
    with servers.http(Model) as url:
        plain = asyncio.run(run_batch("SDK retries", url, ask, max_retries=ATTEMPTS - 1))
        guarded = asyncio.run(run_batch("guards", url, retrying(GUARDED)(ask), max_retries=0))
    print(f"\n{'':12}{'done':>6}{'429s':>6}{'request quota used':>20}{'token quota used':>18}")
    for title, done, quota in plain, guarded:
        requests, tokens = quota.used()
        print(f"{title:12}{done:6}{quota.refused:6}{requests:20.0%}{tokens:18.0%}")
    _, done, quota = guarded
    assert done == BATCH
    assert quota.refused < WORKERS  # At worst one wave, if the server itself was held up.


if __name__ == "__main__":
    main()
