"""The ingest stream, spoken by grpcio."""

import grpc
import pytest
import zstandard
from harness import vramscope

pytestmark = [pytest.mark.threads, pytest.mark.both_stores]

RECORDING = "00000000000000aa"


def hello(api, **fields):
    return api.Upstream(hello=api.Process(**{"process_id": "ab" * 16, "job": "job", **fields}))


def batch(api, sequence, first_event=0, data=None, **columns):
    """One segment_alloc, after an empty baseline."""
    columns = {
        "actions": bytes([api.ACTION_SEGMENT_ALLOC]),
        "time_deltas_us": [1],
        "address_deltas": [sequence << 30],
        "sizes": [1 << 21],
        "stacks": [0],
        "lanes": [0],
        **columns,
    }
    chunks = [api.Chunk(layout=api.Layout())] if sequence == 1 else []
    chunks.append(api.Chunk(first_event=first_event, events=api.Events(lane_table=[api.Lane()], **columns)))
    frames = [
        data or zstandard.ZstdCompressor(write_checksum=True).compress(chunk.SerializeToString())
        for chunk in chunks
    ]
    return api.Upstream(
        batch=api.Batch(
            sequence=sequence,
            status=api.Status(),
            recordings=[api.Recording(recording_id=RECORDING)],
            chunks=[api.TrackChunk(recording_id=RECORDING, data=frame) for frame in frames],
        )
    )


def send(api, channel, *messages):
    return [
        answer.acknowledgement.sequence
        for answer in api.IngestStub(channel).Connect(iter(messages), timeout=60)
    ]


def test_a_resent_batch_is_acknowledged_and_counted_once(server, api, channel):
    assert send(api, channel, hello(api), batch(api, 1), batch(api, 2, 1))[-1] == 2
    answers = send(api, channel, hello(api), batch(api, 2, 1), batch(api, 3, 2), batch(api, 1))
    assert (answers[0], answers[-1]) == (2, 3)
    (summary,) = server.json("summary")
    assert (summary["events"], summary["final_reserved_bytes"], summary["estimated"]) == (3, 3 << 21, False)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"data": b"not zstd"}, "zstd frame"),
        ({"data": zstandard.compress(bytes(65 << 20))}, "at most 64 MiB"),
        ({"sizes": [1, 2]}, "differ in length"),
        ({"actions": b"\x63"}, "action is unknown"),
        ({"lanes": [5]}, "lane"),
    ],
)
def test_a_malformed_batch_ends_the_stream_and_nothing_after_it_is_stored(server, api, channel, fault, words):
    with pytest.raises(grpc.RpcError) as caught:
        send(api, channel, hello(api), batch(api, 1), batch(api, 2, 1, **fault), batch(api, 3, 2))
    assert caught.value.code().name == "INVALID_ARGUMENT" and words in caught.value.details()
    assert send(api, channel, hello(api)) == [1]


def test_a_stream_must_begin_with_one_good_hello(server, api, channel):
    for messages in (
        [batch(api, 1)],
        [hello(api, process_id="../x")],
        [hello(api, job="x" * 256)],
        [hello(api), hello(api)],
    ):
        with pytest.raises(grpc.RpcError) as caught:
            send(api, channel, *messages)
        assert caught.value.code().name == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    "damage",
    [lambda data: None, lambda data: data[:20], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
    ids=["lost", "cut", "flipped"],
)
def test_a_damaged_blob_loses_only_its_own_events(server, api, channel, damage):
    blobs = []
    for sequence in (1, 2, 3):
        send(api, channel, hello(api), batch(api, sequence, sequence - 1))
        blobs += set(server.store.blobs()) - set(blobs)
    server.stop()
    server.store.write(blobs[1], damage(server.store.read(blobs[1])))
    server.start()
    (summary,) = server.json("summary")
    assert (summary["missing_events"], summary["final_reserved_bytes"]) == (1, 2 << 21)
    assert "1 events are missing, so peaks are estimates" in server.cli("summary").stderr


def test_a_catalog_of_a_later_format_is_refused_and_left_alone(server, store):
    server.stop()
    is_shared = "--catalog" in store.flags
    store.sql(
        "UPDATE settings SET number = 99 WHERE name = 'format'" if is_shared else "PRAGMA user_version = 99"
    )
    done = vramscope("serve", *store.flags, "--grpc", "127.0.0.1:0", "--http", "off", env=store.env, status=1)
    assert "from a newer vramscope" in done.stderr
    assert store.sql(
        "SELECT number FROM settings WHERE name = 'format'" if is_shared else "PRAGMA user_version"
    ) == [(99,)]


def test_blobs_of_another_catalog_are_refused_and_left_alone(server, store, api, channel):
    send(api, channel, hello(api), batch(api, 1))
    server.stop()
    store.sql("DELETE FROM settings WHERE name = 'id'")
    done = vramscope("serve", *store.flags, "--grpc", "127.0.0.1:0", "--http", "off", env=store.env, status=1)
    assert "belong to another catalog" in done.stderr and len(store.blobs()) == 1


def test_a_process_id_is_its_first_senders_alone(server, api, channel):
    def claim(secret):
        message = hello(api)
        message.secret = secret
        return message

    send(api, channel, claim(b"a" * 16), batch(api, 1))
    for secret in (b"b" * 16, b""):
        with pytest.raises(grpc.RpcError) as caught:
            send(api, channel, claim(secret), batch(api, 2, 1))
        assert caught.value.code().name == "PERMISSION_DENIED"
    assert send(api, channel, claim(b"a" * 16)) == [1]
