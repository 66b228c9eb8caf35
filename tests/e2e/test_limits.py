"""Clients that are too large, too slow or too many."""

import contextlib
import queue
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import zstandard
from harness import wait_for
from test_ingest import RECORDING, batch, hello, send


def connect(server, closing):
    host, port = server.http.split(":")
    return closing(socket.create_connection((host, int(port)), timeout=60))


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name, caught.value.details()


def test_each_size_limit_of_ingest_has_its_words(server, api, channel):
    def with_chunks(data, count):
        message = batch(api, 1)
        message.batch.chunks.extend([api.TrackChunk(recording_id=RECORDING, data=data)] * count)
        return message

    label = api.Label(key="k", value="v")
    for messages, words in (
        ([hello(api, labels=[label] * 33)], "at most 32 labels"),
        ([hello(api, labels=[api.Label(key="k", value="v" * 256)])], "at most 255 bytes"),
        ([hello(api), with_chunks(zstandard.compress(bytes(60 << 20)), 5)], "expand to at most 256 MiB"),
        ([hello(api), with_chunks(b"", 16384)], "at most 16384 parts"),
        ([hello(api), with_chunks(bytes(64 << 20), 1)], "larger than max"),
    ):
        assert words in refusal(lambda messages=messages: send(api, channel, *messages))[1]
    assert send(api, channel, hello(api), batch(api, 1))[-1] == 1


def test_a_stack_of_any_depth_is_read_to_the_limit(server, api, channel):
    ids = range(8, 20008)
    site = api.Site(id=1, frames=[api.Frame(filename="f.py", name="f", line=1)])
    symbols = api.Symbols(
        sites=[site], stack_ids=ids, stack_parents=[0, *ids[:-1]], stack_sites=[1] * len(ids)
    )
    message = batch(api, 1, stacks=[ids[-1]])
    message.batch.symbols.append(zstandard.compress(symbols.SerializeToString()))
    send(api, channel, hello(api), message)
    assert len(server.export()["device_traces"][0][0]["frames"]) == 8192


@pytest.mark.serve("--max-processes", "1")
def test_one_process_too_many_is_told_and_gets_in_later(server):
    first, second = server.launch("first"), server.launch("second")
    first.do("alloc 1")
    first.do("flush")
    second.do("alloc 1")
    wait_for(lambda: "--max-processes" in second.attempt("flush 10")["error"])
    first.finish()
    second.do("flush")
    assert [row["events"] for row in server.json("stats")] == [2, 2]


@pytest.mark.serve("--max-processes", "1")
def test_a_refusal_is_heard_even_when_it_overtakes_the_hello(server):
    """That happens about one time in four."""
    first = server.launch("first")
    first.do("alloc 1")
    first.do("flush")

    for _ in range(20):
        job = server.launch("late")
        job.do("alloc 1")
        wait_for(lambda job=job: "--max-processes" in job.attempt("flush 10")["error"])
        job.kill()


def test_slow_clients_are_ended_and_keep_nobody_out(server, api, channel, closing):
    silent = [connect(server, closing) for _ in range(600)]
    slow = connect(server, closing)
    slow.sendall(b"GET / HTTP/1.1\r\n")
    never = queue.Queue()
    stream = api.IngestStub(channel).Connect(iter(never.get, None), timeout=60)
    assert server.fetch("/metrics")[0] == 200 and silent[0].recv(1) == b""
    assert slow.recv(100).startswith(b"HTTP/1.1 408")
    assert (
        refusal(lambda: next(stream))[0] in ("DEADLINE_EXCEEDED", "CANCELLED")
        and stream.time_remaining() > 30
    )
    never.put(None)


def test_a_request_that_is_too_large_is_refused(server):
    assert server.fetch("/", headers={"Cookie": "x" * 33000}) == (413, b"a request may have at most 32 KiB\n")


@pytest.mark.threads
def test_a_client_with_too_many_queries_is_refused_and_another_is_not(server, api, channel):
    def ask_for_log(source):
        with socket.create_connection(
            ("127.0.0.1", int(server.http.split(":")[1])), 60, (source, 0)
        ) as client:
            client.sendall(b"GET /api/v1/log HTTP/1.1\r\n\r\n")
            return int(client.recv(100).split()[1])

    # The log waits for the writer, which waits for the catalog.
    with contextlib.closing(sqlite3.connect(server.data / "catalog.sqlite")) as catalog, ThreadPoolExecutor(
        100
    ) as pool:
        catalog.execute("BEGIN IMMEDIATE")
        stuck = pool.submit(server.cli, "start", "--job", "any", "--standing")
        wait_for(
            lambda: (
                channel.unary_unary("/vramscope.v1.Control/ListCommands").future(b"", timeout=0.3).exception()
            )
        )
        flood = [pool.submit(ask_for_log, "127.0.0.1") for _ in range(90)]
        wait_for(lambda: sum(each.done() for each in flood) >= 90 - 64)
        other = pool.submit(ask_for_log, "127.0.0.2")
        assert {each.result() for each in flood if each.done()} == {429}
        catalog.rollback()
        assert other.result() == 200 and stuck.result()


def test_a_flooding_stream_is_held_back_while_another_is_served(server, api, channel):
    count = 500000
    columns = {name: [0] * count for name in ("time_deltas_us", "address_deltas", "sizes", "stacks", "lanes")}
    message = batch(api, 2, actions=bytes([api.ACTION_SNAPSHOT]) * count, **columns)
    enough, sent = threading.Event(), []

    def flood():
        yield hello(api)
        while not enough.is_set() and len(sent) < 100000:
            message.batch.sequence += 1
            sent.append(message.batch.sequence)
            yield message

    stream = api.IngestStub(channel).Connect(flood(), timeout=200)
    wait_for(lambda: server.metric("batches_total") > 5)
    job = server.launch("other")
    job.do("alloc 1")
    job.do("flush")
    # Its turn comes within a few of the flood's batches, however many of those are waiting.
    before = server.metric("events_total")
    assert server.json("snapshot", "--job", "other")[0]["ok"]
    assert (
        (server.metric("events_total") - before) / count
        < 100
        < len(sent) - server.metric("events_total") / count
    )
    enough.set()
    stream.cancel()
