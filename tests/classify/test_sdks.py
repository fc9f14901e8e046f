"""Vendors' SDKs, with their own retries and with ours."""

import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import anthropic
import azure.core.rest
import botocore.retries.standard
import google.api_core.exceptions
import google.api_core.grpc_helpers
import grpc
import openai
import pytest
import requests
import stripe
from azure.core.pipeline.policies import RetryPolicy
from boto3.s3.transfer import TransferConfig
from google import genai
from google.rpc import error_details_pb2, status_pb2
from hypothesis import given
from hypothesis import strategies as st

from anyretry import Policy, retry_after, retrying
from examples.servers import free_port
from tests.classify.clients import NO_TRUST, aws, llm
from tests.support.faults import CUT, DROP, Reply, Scripted, error_from, judged

pytestmark = pytest.mark.usefixtures("no_sleep")
QUESTION = {"model": "model", "messages": [], "max_tokens": 1}


def failure(status, code="failed", **headers):
    body = {"__type": code, "error": {"type": code, "code": code, "message": "failed"}}
    return Reply(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


# Each of these gives a call, made with that many of the SDK's own retries.


@contextmanager
def by_openai(url, retries):
    with llm(openai.OpenAI, url, max_retries=retries) as client:
        yield lambda: client.chat.completions.create(**QUESTION)


@contextmanager
def by_anthropic(url, retries):
    with llm(anthropic.Anthropic, url, max_retries=retries) as client:
        yield lambda: client.messages.create(**QUESTION)


@contextmanager
def by_botocore(url, retries, mode="standard"):
    with aws("dynamodb", url, retries + 1, mode) as client:
        yield lambda: client.put_item(TableName="table", Item={})


def by_legacy_botocore(url, retries):
    return by_botocore(url, retries, "legacy")


@contextmanager
def by_azure(url, retries):
    with azure.core.PipelineClient(url, policies=[RetryPolicy(retry_total=retries)]) as client:
        yield lambda: client.send_request(
            azure.core.rest.HttpRequest("PUT", url)
        ).raise_for_status()


@contextmanager
def by_stripe(url, retries, key="order-7"):
    with requests.Session() as session:
        options = {"base_addresses": {"api": url}, "max_network_retries": retries}
        http = stripe.RequestsClient(session=session)
        customers = stripe.StripeClient("sk_test_dummy", http_client=http, **options).v1.customers
        yield lambda: customers.create(options={"idempotency_key": key} if key else {})


FAULTS = [
    *(DROP, CUT),
    *map(failure, (400, 401, 403, 404, 408, 409, 422, 429, 500, 502, 503, 504, 505, 507, 509, 529)),
    *(failure(status, retry_after="6") for status in (404, 429, 503)),
]
LLM_FAULTS = [failure(400, x_should_retry="true"), failure(503, x_should_retry="false")]
STRIPE_FAULTS = [
    failure(400, stripe_should_retry="true"),
    failure(500, stripe_should_retry="false"),
]
AWS_FAULTS = [
    failure(400, code)
    for code in (
        *botocore.retries.standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES,
        *botocore.retries.standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES,
        *("ExpiredTokenException", "ReplicatedWriteConflictException", "ValidationException"),
    )
]


@pytest.mark.parametrize(
    ("sdk", "more_faults", "only_ours"),
    [
        (by_openai, LLM_FAULTS, []),
        (by_anthropic, LLM_FAULTS, []),
        (by_botocore, AWS_FAULTS, [408, 509, 529]),
        (by_legacy_botocore, [Reply(200, {}, {"x-amz-crc32": "1"})], [408, 529]),
        (by_azure, [], []),
        (by_stripe, STRIPE_FAULTS, [408, 429, 429]),
    ],
)
def test_a_bare_decorator_recovers_from_all_that_the_sdk_does(sdk, more_faults, only_ours):
    def recovers(call, fault):
        server.play(fault, Reply(200))
        with suppress(Exception):
            call()
            return server.requests == 2
        return False

    with Scripted() as server, sdk(server.url, 1) as theirs, sdk(server.url, 0) as plain:
        ours = retrying(lambda: plain())
        results = [(f, recovers(theirs, f), recovers(ours, f)) for f in FAULTS + more_faults]
    assert [fault for fault, by_sdk, by_us in results if by_sdk and not by_us] == []
    # We go further only for what is transient from any client.
    further = [fault for fault, by_sdk, by_us in results if by_us and not by_sdk and fault != CUT]
    assert [fault.status for fault in further] == only_ours
    assert sum(by_sdk for _, by_sdk, _ in results) >= 8


@pytest.mark.parametrize(
    ("fault", "requests"),
    [(DROP, 1), (CUT, 1), (failure(504), 1), (failure(429), 2), (failure(409), 2)],
)
def test_a_stripe_post_is_not_sent_again_under_a_new_key(retry_clock, fault, requests):
    with Scripted() as server, by_stripe(server.url, 0, key=None) as create:
        server.play(fault, Reply(200))
        with suppress(stripe.StripeError):
            retrying(create)()
        assert server.requests == requests


def test_a_stripe_post_that_could_not_connect_is_retried(retry_clock):
    with (
        by_stripe(f"http://127.0.0.1:{free_port()}", 0, key=None) as create,
        pytest.raises(stripe.APIConnectionError),
    ):
        retrying(create)()
    assert len(retry_clock.sleeps) == 2


@pytest.mark.parametrize(
    ("sdk", "reply", "expected"),
    [
        (by_openai, failure(501), "permanent"),
        (by_openai, failure(400, X_Should_Retry=" True"), "transient"),
        (by_openai, failure(429, x_should_retry="false"), "permanent, throttled"),
        (by_openai, failure(429, "insufficient_quota", x_should_retry="true"), "permanent"),
        (by_anthropic, failure(429, "rate_limit_error"), "safe, throttled"),
        (by_botocore, failure(400, "ThrottlingException"), "safe, throttled"),
        (by_botocore, failure(409, "LimitExceeded"), "permanent"),
        (by_botocore, failure(400, "TransactionConflictException"), "safe"),
        (by_azure, failure(503, x_ms_error_code="ServerBusy"), "transient, throttled"),
        (by_stripe, failure(400, "rate_limit"), "transient, throttled"),
        (by_stripe, failure(402, "card_declined"), "permanent"),
    ],
)
def test_a_vendors_own_word(sdk, reply, expected):
    with Scripted(reply) as server, sdk(server.url, 0) as call:
        assert judged(error_from(call)) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        *[({"type": name}, "transient") for name in ("server_error", "api_error", "timeout_error")],
        ({"type": "overloaded_error"}, "transient"),
        ({"code": 503}, "transient"),
        ({"code": "429"}, "transient, throttled"),
        ({"type": "rate_limit_error"}, "transient, throttled"),
        ({"type": "server_error", "code": 400}, "permanent"),
        ({"type": "invalid_request_error", "message": "server_error"}, "permanent"),
        ({"type": "rate_limit_error", "code": "insufficient_quota"}, "permanent"),
    ],
    ids=str,
)
def test_an_error_inside_an_llms_stream(error, expected):
    event = f"event: error\ndata: {json.dumps({'type': 'error', 'error': error})}\n\n"
    with (
        Scripted(Reply(200, event.encode(), {"Content-Type": "text/event-stream"})) as server,
        llm(openai.OpenAI, server.url) as first,
        llm(anthropic.Anthropic, server.url) as second,
    ):
        for api in first.chat.completions, second.messages:
            assert judged(error_from(list, api.create(**QUESTION, stream=True))) == expected


def test_aws_errors_that_only_a_services_model_calls_retryable():
    with Scripted(failure(409, "ConflictException")) as server:
        with aws("mediaconnect", server.url) as client:
            assert judged(error_from(client.delete_bridge, BridgeArn="arn")) == "transient"
        with aws("scheduler", server.url) as client:
            assert judged(error_from(client.delete_schedule, Name="name")) == "permanent"


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (["None", "ProvisionedThroughputExceeded"], "safe, throttled"),
        (["TransactionConflict", "None"], "safe"),
        (["ThrottlingError", "ConditionalCheckFailed"], "permanent"),
    ],
)
def test_a_cancelled_dynamodb_transaction(reasons, expected):
    body = {"__type": "TransactionCanceledException"}
    body["CancellationReasons"] = [{"Code": code} for code in reasons]
    with Scripted(Reply(400, body)) as server, aws("dynamodb", server.url) as client:
        assert judged(error_from(client.transact_write_items, TransactItems=[{}])) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("throttlingException", "transient, throttled"),
        ("internalServerException", "transient"),
        ("modelStreamErrorException", "transient"),
        ("validationException", "permanent"),
    ],
)
def test_an_error_inside_an_aws_stream(code, expected):
    def sealed(data):
        return data + zlib.crc32(data).to_bytes(4)

    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in [(b":message-type", b"exception"), (b":exception-type", code.encode())]
    )
    event = sealed(sealed(struct.pack(">II", len(headers) + 18, len(headers))) + headers + b"{}")
    with Scripted(Reply(200, event)) as server, aws("bedrock-runtime", server.url) as client:
        stream = client.converse_stream(modelId="model")["stream"]
        assert judged(error_from(list, stream)) == expected


def test_s3_transfers(tmp_path):
    def refusal(status, code):
        return Reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    path, once = tmp_path / "file", TransferConfig(num_download_attempts=1, use_threads=False)
    path.write_bytes(b"data")
    with Scripted() as server, aws("s3", server.url, s3={"addressing_style": "path"}) as s3:
        for reply, expected in [
            (refusal(503, "SlowDown"), "transient, throttled"),
            (refusal(403, "AccessDenied"), "permanent"),
        ]:
            server.play(reply)
            assert judged(error_from(s3.upload_file, path, "bucket", "key")) == expected

        server.play(refusal(403, "AccessDenied"), Reply(200, b"<Done/>"))
        Policy(retry_on=403).call(s3.upload_file, path, "bucket", "key")

        server.play(CUT)
        error = error_from(s3.download_file, "bucket", "key", path, Config=once)
        assert judged(error) == "transient"


@pytest.mark.parametrize(
    ("status", "delay", "expected", "hint"),
    [
        (429, "2.5s", "transient, throttled", 2.5),
        (429, "-1s", "transient, throttled", None),
        (500, None, "transient", None),
        (404, None, "permanent", None),
    ],
)
def test_googles_clients_over_http(status, delay, expected, hint):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    with Scripted(Reply(status, {"error": {"code": status, "details": details}})) as server:
        tls = {"verify": NO_TRUST, "ssl": NO_TRUST}
        options = {"base_url": server.url, "retry_options": {"attempts": 1}}
        options |= {"client_args": {"verify": NO_TRUST}, "async_client_args": tls}
        with genai.Client(vertexai=False, api_key="dummy", http_options=options) as client:
            errors = [error_from(client.models.get, model="model")]
        errors.append(google.api_core.exceptions.from_http_response(requests.get(server.url)))
    assert [(judged(error), retry_after(error)) for error in errors] == [(expected, hint)] * 2


@pytest.fixture(scope="module")
def rpc():
    """Give a function that has a real server run a handler, and gives the client's error."""

    def rpc(handle, wrap=lambda call: call):
        handlers[:] = [handle]
        return error_from(wrap(channel.unary_unary("/test/call")), b"")

    handlers = []
    methods = {"call": grpc.unary_unary_rpc_method_handler(lambda _, context: handlers[0](context))}
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("test", methods)])
        address = f"ipv4:127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        stack.callback(lambda: server.stop(0).wait())
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 100)]
        channel = stack.enter_context(grpc.insecure_channel(address, options))
        yield rpc


def ending(code, *trailers):
    def handle(context):
        context.set_trailing_metadata(trailers)
        context.abort(grpc.StatusCode[code], "failed")

    return handle


def pushback(text):
    return "grpc-retry-pushback-ms", text


def retry_info(milliseconds):
    info, status = error_details_pb2.RetryInfo(), status_pb2.Status(code=8, message="failed")
    info.retry_delay.FromMilliseconds(milliseconds)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="QUOTA"))
    status.details.add().Pack(info)
    return "grpc-status-details-bin", status.SerializeToString()


@pytest.mark.parametrize(
    ("handle", "expected", "hint"),
    [
        (ending("UNAVAILABLE"), "transient", None),
        (ending("UNAUTHENTICATED"), "permanent", None),
        (ending("UNAVAILABLE", pushback("250")), "transient", 0.25),
        (ending("FAILED_PRECONDITION", pushback("0")), "transient", 0),
        (ending("UNAVAILABLE", pushback("-1")), "permanent", None),
        (ending("RESOURCE_EXHAUSTED", pushback("250")), "transient, throttled", 0.25),
        (ending("RESOURCE_EXHAUSTED", retry_info(300_500)), "transient, throttled", 300.5),
        (lambda context: bytes(200), "permanent", None),  # The work was done.
    ],
)
def test_grpc_by_itself_and_under_googles_clients(rpc, handle, expected, hint):
    for error in rpc(handle), rpc(handle, google.api_core.grpc_helpers.wrap_errors):
        assert (judged(error), retry_after(error)) == (expected, hint)


def test_only_googles_own_servers_are_known_to_throttle_without_a_hint(rpc):
    handle = ending("RESOURCE_EXHAUSTED")
    assert judged(rpc(handle)) == "permanent"
    assert judged(rpc(handle, google.api_core.grpc_helpers.wrap_errors)) == "transient, throttled"


@given(st.integers(0, 150), st.binary(max_size=3))
def test_damaged_grpc_details_change_no_verdict(rpc, at, junk):
    name, whole = retry_info(1500)
    error = rpc(ending("UNAVAILABLE", (name, whole[:at] + junk + whole[at + 1 :])))
    assert judged(error) == "transient"
    assert retry_after(error) is None or retry_after(error) >= 0
