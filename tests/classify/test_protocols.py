"""Queues, mail, file transfer and websockets."""

import asyncio
import ftplib
import smtplib
import socket
import threading
import warnings
from contextlib import closing, suppress

import aiokafka.errors
import aiosmtplib
import celery
import confluent_kafka
import paramiko
import pika
import pytest
import websockets.sync.client
import websockets.sync.server
from pika.adapters.utils.connection_workflow import AMQPConnectionWorkflowFailed

from anyretry import Policy, is_transient
from tests.support.faults import DOWN, Scripted, error_from, judged, verdict
from tests.support.ways import HTTPError

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import kafka.errors

HOST = "127.0.0.1"
NO_HOST = socket.gaierror(socket.EAI_NONAME, "Name or service not known")


def saying(*lines):
    """A server that greets with the first line, answers with the others, and then hangs up."""

    def talk(connection, address, server):
        with suppress(OSError), connection.makefile("rb") as commands:
            for line in lines:
                connection.sendall(f"{line}\r\n".encode())
                commands.readline()

    return Scripted(handler=talk)


def by_smtplib(port):
    with closing(smtplib.SMTP(local_hostname="client")) as client:
        if (code := client.connect(HOST, port)[0]) != 220:
            raise smtplib.SMTPConnectError(code, "turned away")
        client.sendmail("from@example.com", ["to@example.com"], "text")


def by_aiosmtplib(port):
    async def send():
        options = {"hostname": HOST, "port": port, "local_hostname": "client", "start_tls": False}
        with closing(aiosmtplib.SMTP(**options)) as client:
            await client.connect()
            await client.sendmail("from@example.com", ["to@example.com"], "text")

    asyncio.run(send())


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["421 busy"], "transient"),
        (["554 no service"], "permanent"),
        (["220 hello"], "transient"),
        (["220 hello", "250 ok", "503 out of order", "250 reset"], "permanent"),
        (["220 hello", "250 ok", "250 ok", "450 greylisted", "250 reset"], "transient"),
        (["220 hello", "250 ok", "250 ok", "550 no such user", "250 reset"], "permanent"),
    ],
    ids=str,
)
@pytest.mark.parametrize("client", [by_smtplib, by_aiosmtplib])
def test_smtp(client, lines, expected):
    with saying(*lines) as server:
        assert verdict(error_from(client, server.port)) == expected


def test_an_smtp_code_is_no_http_status():
    heard = []
    with saying("554 no service") as server:
        error_from(Policy(retry_on=554, on_event=heard.append).call, by_aiosmtplib, server.port)
    assert [event.reason for event in heard] == ["permanent"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["421 too many users"], "transient"),
        (["220 hello"], "transient"),
        (["220 hello", "530 not allowed"], "permanent"),
    ],
    ids=str,
)
def test_ftp(lines, expected):
    def log_in():
        client.connect(HOST, server.port)
        client.login()

    with saying(*lines) as server, closing(ftplib.FTP()) as client:
        assert verdict(error_from(log_in)) == expected


def test_the_end_of_a_file_is_not_a_dropped_connection():
    async def read():
        reader, writer = await asyncio.open_connection(HOST, server.port)
        with closing(writer):
            await reader.readexactly(9)

    with saying() as server:
        assert verdict(error_from(asyncio.run, read())) == "transient"
    assert verdict(EOFError()) == "permanent"


def test_ssh():
    def connect(port):
        with paramiko.SSHClient() as client:
            client.set_missing_host_key_policy(paramiko.MissingHostKeyPolicy)
            client.connect(HOST, port, "user", "dummy", allow_agent=False, look_for_keys=False)

    def turn_away(connection, address, server):
        with paramiko.Transport(connection) as transport:
            transport.add_server_key(paramiko.ECDSAKey.generate())
            transport.start_server(threading.Event(), paramiko.ServerInterface())
            transport.join()

    for server, expected in [
        (Scripted(DOWN), "safe"),
        (Scripted(handler=lambda connection, *_: connection.recv(99)), "transient"),
        (Scripted(handler=turn_away), "permanent"),
    ]:
        with server:
            assert verdict(error_from(connect, server.port)) == expected


def listen(port, path=""):
    with websockets.sync.client.connect(f"ws://{HOST}:{port}/{path}", proxy=None) as peer:
        peer.recv(20)


def test_a_websocket_that_is_closed():
    expected = dict.fromkeys([1001, 1011, 1012, 1013], "transient")
    expected |= dict.fromkeys([1000, 1008, 4000], "permanent")
    with websockets.sync.server.serve(
        lambda p: p.close(int(p.request.path[1:])), HOST, 0
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.socket.getsockname()[1]
        assert {code: verdict(error_from(listen, port, code)) for code in expected} == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("", "transient"), ("503 Busy", "transient"), ("401 Unauthorized", "permanent")],
)
def test_a_websocket_that_is_not_opened(answer, expected):
    def refuse(connection, address, server):
        connection.recv(65536)
        if answer:
            connection.sendall(f"HTTP/1.1 {answer}\r\nContent-Length: 0\r\n\r\n".encode())

    with Scripted(handler=refuse) as server:
        assert verdict(error_from(listen, server.port)) == expected


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_pika():
    for server, expected in [
        (Scripted(DOWN), "safe"),
        (Scripted(handler=lambda connection, *_: connection.recv(99)), "transient"),
    ]:
        with server:
            address = pika.ConnectionParameters(HOST, server.port)
            assert verdict(error_from(pika.BlockingConnection, address)) == expected


def confluent(name, **flags):
    code = getattr(confluent_kafka.KafkaError, name)
    return confluent_kafka.KafkaException(confluent_kafka.KafkaError(code, **flags))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (pika.exceptions.ConnectionClosedByBroker(320, "CONNECTION_FORCED"), "transient"),
        (pika.exceptions.ConnectionClosedByBroker(530, "NOT_ALLOWED"), "permanent"),
        (pika.exceptions.AMQPConnectionError(AMQPConnectionWorkflowFailed([NO_HOST])), "permanent"),
        (pika.exceptions.ProbableAuthenticationError(), "permanent"),
        (kafka.errors.LeaderNotAvailableError(), "transient"),
        (kafka.errors.ThrottlingQuotaExceededError(), "transient, throttled"),
        (kafka.errors.TopicAuthorizationFailedError(), "permanent"),
        (aiokafka.errors.KafkaConnectionError(), "transient"),
        (aiokafka.errors.KafkaTimeoutError(), "transient"),
        (aiokafka.errors.MessageSizeTooLargeError(), "permanent"),
        (confluent("CONCURRENT_TRANSACTIONS", retriable=True), "transient"),
        (confluent("_TIMED_OUT", txn_requires_abort=True), "permanent"),
        (confluent("MSG_SIZE_TOO_LARGE"), "permanent"),
    ],
    ids=repr,
)
def test_errors_built_as_the_drivers_build_them(error, expected):
    assert judged(error) == expected


def test_librdkafka_with_no_broker():
    with Scripted(DOWN) as server:
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": f"{HOST}:{server.port}", "log_level": 0}
        )
        assert verdict(error_from(producer.list_topics, timeout=0.05)) == "transient"


@pytest.mark.usefixtures("no_sleep")
def test_a_task_that_celery_will_run_again_is_not_retried():
    app = celery.Celery(broker="memory://", set_as_current=False)
    runs = []

    @app.task(bind=True, shared=False)
    def job(task):
        runs.append(task.request.id)
        cause = HTTPError(503)
        raise task.retry(exc=cause, throw=False) from cause

    job.push_request(id="first", args=(), kwargs={}, called_directly=False)
    with app, pytest.raises(celery.exceptions.Retry):
        Policy(retry_on=(is_transient, 503)).call(job.run)
    assert runs == ["first"]
