"""Real clients, each as a function that sends one request and raises if it fails."""

import asyncio
import ssl
import urllib.error
import urllib.request
from contextlib import closing
from functools import partial

import aiohttp
import anthropic
import anyio
import boto3
import botocore.config
import botocore.session
import elasticsearch
import httplib2
import httpx
import httpx2
import openai
import requests
import tornado.httpclient
import urllib3

NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the usual authorities is slow.
AWS = boto3.Session()


def with_urllib(url, timeout):
    try:
        with urllib.request.urlopen(url, b"", timeout, context=NO_TRUST) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_requests(url, timeout):
    requests.post(url, timeout=timeout).raise_for_status()


def with_urllib3(url, timeout):
    with urllib3.PoolManager(retries=False) as pool:
        pool.request("POST", url, timeout=timeout)


def with_httpx(module, url, timeout):
    module.post(url, timeout=timeout, follow_redirects=True, verify=NO_TRUST).raise_for_status()


def with_async_httpx(backend, url, timeout):
    async def post():
        async with httpx.AsyncClient(
            timeout=timeout, follow_redirects=True, verify=NO_TRUST
        ) as client:
            (await client.post(url)).raise_for_status()

    anyio.run(post, backend=backend)


def with_aiohttp(url, timeout, method="POST"):
    async def post():
        limits = aiohttp.ClientTimeout(sock_read=timeout)
        async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session:
            await (await session.request(method, url)).read()

    asyncio.run(post())


def aws(service, url, attempts=1, mode="standard", **options):
    retries = {"total_max_attempts": attempts, "mode": mode}
    config = botocore.config.Config(retries=retries, inject_host_prefix=False, **options)
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return closing(AWS.client(service, "us-east-1", endpoint_url=url, config=config, **keys))


def with_botocore(url, timeout, attempts=1):
    with aws("dynamodb", url, attempts, read_timeout=timeout) as db:
        db.list_tables()


def llm(factory, url, **options):
    http = httpx2.Client(verify=NO_TRUST, follow_redirects=True)
    return factory(api_key="dummy", base_url=url, http_client=http, **options)


def with_llm(factory, url, timeout, retries=0):
    with llm(factory, url, timeout=timeout, max_retries=retries) as client:
        client.models.list()


CLIENTS = {
    "urllib": with_urllib,
    "requests": with_requests,
    "httpx": partial(with_httpx, httpx),
    "httpx2": partial(with_httpx, httpx2),
    "httpx on asyncio": partial(with_async_httpx, "asyncio"),
    "httpx on trio": partial(with_async_httpx, "trio"),
    "aiohttp": with_aiohttp,
    "botocore": with_botocore,
    "openai": partial(with_llm, openai.OpenAI),
    "anthropic": partial(with_llm, anthropic.Anthropic),
}


def with_tornado(url, timeout):
    async def fetch():
        with closing(tornado.httpclient.AsyncHTTPClient(force_instance=True)) as client:
            await client.fetch(url, method="POST", body="")

    asyncio.run(fetch())


def with_elasticsearch(url, timeout, retries=0):
    with elasticsearch.Elasticsearch(url, max_retries=retries) as client:
        client.info()


def with_httplib2(url, timeout):
    with closing(httplib2.Http(proxy_info=None)) as client:
        client.request(url, "POST")
