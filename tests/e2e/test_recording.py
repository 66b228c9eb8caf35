"""What a recording holds, and what becomes of it when things go wrong."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest
from harness import MIB, PROGRAMS, freeze, uploader_of, wait_for

pytestmark = [pytest.mark.threads, pytest.mark.both_stores]

NONE, STATE, ALL = 1, 2, 3
CONTEXT_ALL = 4


def line_of(marker):
    lines = (PROGRAMS / "puppet.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if marker in line)


def live_blocks(snapshot):
    return [
        block
        for segment in snapshot["segments"]
        for block in segment["blocks"]
        if block["state"] != "inactive"
    ]


def test_native_stacks_have_functions_files_and_lines_with_inlined_calls(server):
    job = server.launch("job")
    job.do("alloc 100")
    job.finish()
    frames = live_blocks(server.export())[0]["frames"]
    assert [(frame["name"], frame["line"]) for frame in frames[:2]] == [
        ("inlined_allocate", line_of("site: inlined")),
        ("keep", line_of("site: keep")),
    ]
    assert frames[0]["filename"].endswith("puppet.c") and "main" in [frame["name"] for frame in frames]


@pytest.mark.parametrize(
    ("enabled", "context", "events", "with_stacks", "block_has_stack"),
    [
        ("all", "all", 5, {"segment_alloc", "alloc", "free_requested", "free_completed"}, True),
        ("all", "alloc", 5, {"segment_alloc", "alloc"}, True),
        ("All", "state", 5, set(), True),
        ("all", "None", 5, set(), False),
        ("state", "all", 0, set(), True),
    ],
)
@pytest.mark.embedded
def test_enabled_and_context_decide_what_is_kept(
    server, enabled, context, events, with_stacks, block_has_stack
):
    job = server.launch("job", "--enabled", enabled, "--context", context)
    job.do("alloc 100")
    job.do(f"free {job.do('alloc 5000')}")
    job.finish()
    snapshot = server.export()
    trace = snapshot["device_traces"][0]
    assert len(trace) == server.json("stats")[0]["events"] == events
    assert {event["action"] for event in trace if event["frames"]} == with_stacks
    assert [bool(block["frames"]) for block in live_blocks(snapshot)] == [block_has_stack]
    assert server.json("summary")[0]["peak_requested_bytes"] == 5100


def test_max_entries_is_a_window_and_what_lies_before_it_is_deleted_with_totals_exact(server):
    job = server.launch("job", "--max-entries", "1000")
    job.do("alloc 777")
    job.do(f"free {job.do(f'alloc {90 * MIB}')}")
    job.do("churn 2000")
    early = job.do("snapshot")
    job.do("flush")
    before = server.export("--snapshot", early)

    def count(condition):
        return server.store.sql(f"SELECT count(*) FROM pieces WHERE track <> '' AND {condition}")[0][0]

    for round_number in (1, 2, 3):
        job.do("churn 90000")
        job.do("flush")
        wait_for(lambda least=round_number * 250000: count(f"after_key > 0 AND end_event > {least}"))
    job.finish()
    assert count("after_key = 0 AND end_event BETWEEN 10000 AND 250000") == 0
    (summary,) = server.json("summary")
    assert (summary["events"], summary["peak_requested_bytes"], summary["missing_events"]) == (
        1000,
        90 * MIB + 777,
        0,
    )
    assert server.json("stats")[0]["events"] == 7 + 3 * 272000
    snapshot = server.export()
    assert (
        len(snapshot["device_traces"][0]) == 1000 and live_blocks(snapshot)[0]["frames"][1]["name"] == "keep"
    )
    assert server.export("--snapshot", early) == before


def test_a_program_controls_its_own_recording_and_a_restart_keeps_stacks(server):
    job = server.launch("job", "--enabled", "none")
    first = job.do(f"start {ALL} {CONTEXT_ALL} 0")
    job.do("alloc 100")
    second = job.do(f"start {ALL} {CONTEXT_ALL} 0")
    job.do(f"free {job.do(f'alloc {MIB}')}")
    assert job.do("reset") == MIB + 512
    assert "max_entries" in job.attempt(f"start {ALL} {CONTEXT_ALL} 5")["error"]
    job.do("stop")
    job.finish()
    assert [recording["recording_id"] for recording in server.json("recordings")[0]["recordings"]] == [
        first,
        second,
    ]
    assert [
        server.json("summary", "--recording", id)[0]["peak_requested_bytes"] for id in (first, second)
    ] == [100, MIB + 100]
    assert live_blocks(server.export())[0]["frames"][1]["name"] == "keep"


def test_steps_and_ranges_from_c_are_kept_only_while_recording(server):
    job = server.launch("job", "--enabled", "none")
    for line in (
        "alloc 1",
        "step",
        f"start {ALL} {CONTEXT_ALL} 0",
        "begin é x",
        "alloc 1",
        "end é x",
        "step",
        "stop",
        "step",
    ):
        job.do(line)
    job.finish()
    marks = [(entry["name"], entry["stage"]) for entry in server.export()["external_annotations"]]
    assert marks == [(name, stage) for name in ("é x", "vramscope.step") for stage in ("START", "END")]


def test_only_gpus_in_use_are_shown(server):
    job = server.launch("job", SIMCUDA_DEVICES=4)
    job.do("alloc 100 3")
    job.do("snapshot")
    job.do("alloc 2000 1")
    job.finish()
    assert [(row["gpu"], row["allocated_bytes"], row["uuid"][-2:]) for row in server.json("stats")] == [
        (1, 2048, "02"),
        (3, 512, "04"),
    ]
    assert [len(trace) for trace in server.export()["device_traces"]] == [0, 2, 0, 2]


def test_a_job_with_no_recording_has_counters_and_snapshots(server, tmp_path):
    job = server.launch("job", "--enabled", "none")
    job.do("alloc 100")
    job.do("flush")
    assert server.json("summary")[0]["basis"] == "counters"
    assert "no recording and no snapshot" in server.cli("export", "-o", tmp_path / "x", status=1).stderr
    assert not (tmp_path / "x").exists()
    server.cli("snapshot", "--all")
    assert server.json("summary")[0]["basis"] == "snapshot" and len(live_blocks(server.export())) == 1


def test_queries_see_a_jobs_latest_run(server):
    for size in (100, 200):
        job = server.launch("job")
        job.do(f"alloc {size}")
        job.finish()
    assert [row["requested_bytes"] for row in server.json("stats", "--job", "job")] == [200]
    first = server.json("jobs", "--all-runs")[0]["run_id"]
    assert [row["requested_bytes"] for row in server.json("stats", "--run", first)] == [100]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_history_goes_on_across_a_restart_of_the_aggregator(server, number):
    job = server.launch("job")
    job.do("churn 1000")
    job.do("flush")
    server.stop(number)
    job.do("churn 1000")
    assert "has not stored" in job.attempt("flush 100")["error"]
    server.start()
    job.do("flush")
    assert server.json("snapshot", "--all")[0]["ok"]
    job.finish()
    before = server.export()
    assert len(before["device_traces"][0]) == 6001
    server.stop(number)
    server.start()
    assert server.export() == before and server.json("stats")[0]["state"] == "exited"


@pytest.mark.embedded
def test_an_aggregator_that_lost_its_data_gets_stacks_and_a_baseline_again(server):
    job = server.launch("job")
    job.do("alloc 100")
    job.do("flush")
    server.stop()
    shutil.rmtree(server.data)
    server.start()
    job.do("flush")
    job.do("alloc 200")
    job.finish()
    assert [block["frames"][1]["name"] for block in live_blocks(server.export())] == ["keep", "keep"]
    assert "2 events are missing" in server.cli("summary").stderr


@pytest.mark.embedded
def test_a_short_job_waits_for_an_aggregator_whose_store_is_slow(server):
    with contextlib.closing(sqlite3.connect(server.data / "catalog.sqlite")) as catalog:
        catalog.execute("BEGIN IMMEDIATE")
        job = server.launch("job")
        job.do("alloc 100")
        job.process.stdin.close()
        with pytest.raises(subprocess.TimeoutExpired):
            job.process.wait(4.5)
    job.process.stdin = None
    assert job.finish() == "" and server.json("stats")[0]["events"] == 2


def test_a_killed_jobs_last_events_arrive(server):
    job = server.launch("job")
    job.do("alloc 1")
    job.do("flush")
    job.do("churn 5000")
    os.kill(server.json("stats")[0]["pid"], signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    assert server.json("stats")[0]["state"] == "died" and len(server.export()["device_traces"][0]) == 15002


@pytest.mark.embedded
def test_a_full_ring_drops_and_counts_events_and_totals_are_exact_afterwards(server):
    job = server.launch("job")
    job.do("alloc 100")
    job.do("flush")
    uploader = uploader_of(job)
    freeze(uploader)
    try:
        job.do("churn 300000")
        job.do(f"alloc {30 * MIB}")
    finally:
        os.kill(uploader, signal.SIGCONT)
    job.do("flush")
    job.finish()
    (stats,), (summary,) = server.json("stats"), server.json("summary")
    assert stats["events"] + stats["dropped_events"] in (900004, 900005)
    assert summary["missing_events"] == stats["dropped_events"] > 300000
    assert summary["final_allocated_bytes"] == stats["allocated_bytes"] == 30 * MIB + 512
    assert "peaks are lower bounds" in server.cli("summary").stderr


@pytest.mark.embedded
def test_a_forked_child_records_nothing_and_the_job_has_no_extra_child(server):
    job = server.launch("job")
    job.do("alloc 100")
    assert job.do("fork") == 1
    job.finish()
    assert [row["events"] for row in server.json("stats")] == [2]
