"""Commands to running jobs, from the command line and from grpcio."""

import os
import pickle
import signal
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import MIB, freeze, load, wait_for

pytestmark = [pytest.mark.threads, pytest.mark.both_stores]


def idle_job(server, name="job", *flags, **env):
    """It holds 30 MiB, has 50 MiB more cached, and peaked at 80 MiB."""
    job = server.launch(name, "--enabled", "none", *flags, **env)
    job.held = job.do(f"alloc {30 * MIB}")
    job.do(f"free {job.do(f'alloc {50 * MIB}')}")
    job.do("flush")
    return job


def test_an_idle_job_is_started_snapshotted_reset_and_stopped(server, tmp_path):
    job = idle_job(server)
    (stats,) = server.json("stats", "--job", "job")
    assert (stats["source"], stats["connected"], stats["recording"], stats["events"]) == (
        "allocator",
        True,
        False,
        0,
    )
    assert (stats["allocated_bytes"], stats["reserved_bytes"], stats["peak_allocated_bytes"]) == (
        30 * MIB,
        80 * MIB,
        80 * MIB,
    )

    (started,) = server.json("start", "--job", "job")
    (stats,) = server.json("stats")
    assert started["ok"] and started["cache_emptied"] and stats["recording_id"] == started["recording_id"]
    assert (stats["reserved_bytes"], stats["peak_allocated_bytes"]) == (30 * MIB, 30 * MIB)

    job.do(f"free {job.do(f'alloc {12 * MIB}')}")
    (taken,) = server.json("snapshot", "--job", "job", "-o", tmp_path / "s.pickle")
    snapshot = load(tmp_path / "s.pickle")
    actions = ["segment_alloc", "alloc", "free_requested", "free_completed"]
    assert [event["action"] for event in snapshot["device_traces"][0]] == actions
    assert snapshot["segments"][0]["blocks"][0]["address"] == job.held

    assert server.json("reset-peak", "--job", "job")[0]["previous_peak_allocated_bytes"] == 42 * MIB
    assert job.do("stats") == 30 * MIB
    job.do("alloc 100")
    (stopped,) = server.json("stop", "--job", "job")
    job.do("alloc 100")
    assert (
        stopped["snapshot_id"] not in ("", taken["snapshot_id"]) and not server.json("stats")[0]["recording"]
    )
    (summary,) = server.json("summary")
    assert (summary["events"], summary["peak_requested_bytes"], summary["final_allocated_bytes"]) == (
        7,
        42 * MIB,
        30 * MIB + 512,
    )
    assert server.export("--snapshot", taken["snapshot_id"]) == snapshot


def test_grpcio_does_the_same_with_only_our_proto_files(server, api, channel):
    job = idle_job(server)
    control, query = api.ControlStub(channel), api.QueryStub(channel)
    selector = api.Selector(job="j*")
    options = api.RecordingOptions(context=api.CONTEXT_NONE)
    started = control.StartRecording(
        api.StartRecordingRequest(selector=selector, options=options, keep_cache=True, keep_peak=True)
    )
    assert started.results[0].answer.ok and not started.results[0].answer.cache_emptied
    job.do("alloc 1")
    request = api.CommandRequest(selector=selector)
    assert control.ResetPeak(request).results[0].answer.previous_peak_allocated_bytes == 80 * MIB
    snapshot_id = control.TakeSnapshot(request).results[0].answer.snapshot_id
    assert (
        control.StopRecording(request).results[0].answer.recording_id
        == started.results[0].answer.recording_id
    )
    pieces = query.Export(
        api.ExportRequest(selector=api.Selector(snapshot_id=snapshot_id), format=api.FORMAT_PICKLE)
    )
    exported = pickle.loads(b"".join(piece.data for piece in pieces))
    assert [segment["total_size"] for segment in exported["segments"]] == [30 * MIB, 50 * MIB, 2 * MIB]
    assert query.ListRecordings(api.QueryRequest()).processes[0].recordings[0].options.max_entries == 100000


def test_bad_requests_get_their_status_codes(server, api, channel):
    control = api.ControlStub(channel)
    everyone = api.Selector(all=True)
    for request, code in [
        (api.StartRecordingRequest(), "INVALID_ARGUMENT"),
        (
            api.StartRecordingRequest(selector=everyone, options=api.RecordingOptions(max_entries=5)),
            "INVALID_ARGUMENT",
        ),
        (
            api.StartRecordingRequest(selector=everyone, options=api.RecordingOptions(stacks=9)),
            "INVALID_ARGUMENT",
        ),
        (api.StartRecordingRequest(selector=everyone), "NOT_FOUND"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            control.StartRecording(request)
        assert caught.value.code().name == code
    for path, code in [
        ("/vramscope.v1.Query/GetStats", "INVALID_ARGUMENT"),
        ("/vramscope.v1.Query/Nothing", "UNIMPLEMENTED"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            channel.unary_unary(path)(b"\xff\xff\xff")
        assert caught.value.code().name == code


def test_the_health_service_answers_and_a_watcher_does_not_hold_up_shutdown(server, channel):
    health = health_pb2_grpc.HealthStub(channel)
    serving = health_pb2.HealthCheckResponse.SERVING
    assert health.Check(health_pb2.HealthCheckRequest()).status == serving
    watch = health.Watch(health_pb2.HealthCheckRequest(service="vramscope.v1.Query"))
    assert next(watch).status == serving
    server.stop()


def test_selectors_choose_processes(server, tmp_path):
    for name, rank, team in [("train-a", 0, "x"), ("train-a", 1, "y"), ("train-b", 0, "x"), ("eval", 0, "x")]:
        idle_job(server, name, "--label", f"team={team}", RANK=rank, VRAMSCOPE_HOSTNAME=f"node{rank}")

    def chosen(*selection, **options):
        return [
            (result["job"], result["rank"]) for result in server.json("reset-peak", *selection, **options)
        ]

    assert chosen("--job", "train-*") == [("train-a", 0), ("train-a", 1), ("train-b", 0)]
    assert chosen("--job", "train-*", "--label", "team=x") == [("train-a", 0), ("train-b", 0)]
    assert chosen("--host", "node1") == chosen("--rank", "1,7") == [("train-a", 1)]
    assert chosen(env={"VRAMSCOPE_JOB": "eval"}) == [("eval", 0)]
    assert len(chosen("--all", env={"VRAMSCOPE_JOB": "eval"})) == 4
    assert "no running process matches" in server.cli("stop", "--job", "nobody", status=1).stderr
    assert "say which processes" in server.cli("stop", status=2).stderr
    server.cli("snapshot", "--job", "train-a", "-o", tmp_path / "ranks")
    assert [load(path)["vramscope"]["rank"] for path in sorted((tmp_path / "ranks").iterdir())] == [0, 1]


def test_a_process_that_does_not_answer_is_named_and_the_others_succeed(server):
    for rank in (0, 1):
        idle_job(server, RANK=rank)
    frozen = server.json("stats", "--rank", "1")[0]["pid"]
    freeze(frozen)
    results = server.json("start", "--job", "job", "--timeout", "3s", status=1)
    # The process counts the timeout from when the command reached its node, which was a little later.
    time.sleep(1)
    os.kill(frozen, signal.SIGCONT)
    assert [result["ok"] for result in results] == [True, False] and "in time" in results[1]["error"]
    assert [result["recording_id"] != "" for result in server.json("snapshot", "--job", "job")] == [
        True,
        False,
    ]


def test_a_recording_with_a_duration_stops_by_itself(server):
    idle_job(server)
    server.cli("start", "--all", "--duration", "300ms")
    wait_for(lambda: server.json("recordings")[0]["snapshots"])
    assert (
        server.json("recordings")[0]["recordings"][0]["stopped_us"]
        and not server.json("stats")[0]["recording"]
    )


def test_commands_arrive_while_threads_allocate_and_every_snapshot_is_consistent(server):
    job = idle_job(server)
    job.do("threads")
    for _ in range(5):
        recording = server.json("start", "--all", "--max-entries", "0")[0]["recording_id"]
        server.cli("snapshot", "--all")
        server.cli("stop", "--all")
        (summary,) = server.json("summary", "--recording", recording)
        assert summary["events"] > 0 and not summary["estimated"] and not summary["missing_events"]
    server.cli("start", "--all")
    assert job.finish() == ""
