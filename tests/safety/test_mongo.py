"""The real PyMongo, against a stand-in that speaks enough of MongoDB's protocol to hang up."""

import socketserver
import struct
import threading
from contextlib import suppress

import bson
import pymongo
import pytest

from anyretry import Policy, retrying
from tests.support.ways import story

POLICY = Policy(base_delay=0)
OP_MSG, OP_REPLY = 2013, 1
HELLO = {"ismaster": True, "msg": "isdbgrid", "logicalSessionTimeoutMinutes": 30}
HELLO |= {"minWireVersion": 0, "maxWireVersion": 21}
CONFLICT = {"ok": 0, "code": 112, "errmsg": "no", "errorLabels": ["TransientTransactionError"]}


class Mongo(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while header := self.rfile.read(16):
                length, number, _, operation = struct.unpack("<4i", header)
                body = self.rfile.read(length - 16)
                command = body[10 : body.index(0, 10)].decode() if operation == OP_MSG else ""
                self.server.commands.append(command)
                answer = {"ok": 1, "n": 1, **HELLO}
                if command == self.server.hangs_up_on:
                    return
                if command == "insert" and self.server.conflicts:
                    answer = self.server.conflicts.pop()
                reply = bytes(5) if command else struct.pack("<iqii", 0, 0, 0, 1)
                reply += bson.encode(answer)
                operation = OP_MSG if command else OP_REPLY
                self.wfile.write(struct.pack("<4i", 16 + len(reply), 0, number, operation) + reply)


@pytest.fixture
def mongo():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mongo) as server:
        server.daemon_threads = True
        server.commands, server.conflicts, server.hangs_up_on = [], [], None
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        with pymongo.MongoClient(*server.server_address) as server.client:
            yield server
        server.shutdown()


def insert(session):
    session.client.shop.orders.insert_one({}, session=session)


@retrying(POLICY)
def order(session, insert=insert):
    with session.start_transaction():
        insert(session)


def test_a_lost_commit_is_not_repeated(mongo, events):
    mongo.hangs_up_on = "commitTransaction"
    with mongo.client.start_session() as session, pytest.raises(pymongo.errors.AutoReconnect):
        order(session)
    assert (story(events), mongo.commands.count("insert")) == (["may_have_applied"], 1)


def test_a_step_of_a_transaction_is_left_to_the_outer_retry(mongo, events):
    mongo.conflicts.append(CONFLICT)
    with mongo.client.start_session() as session:
        order(session, retrying(POLICY)(insert))
    assert story(events) == ["open_transaction", "retry", "recovered"]
