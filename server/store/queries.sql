-- Every statement that the store runs. Each follows its name, and ends with a semicolon.

-- name: configure
PRAGMA synchronous = FULL;
-- name: use_log
PRAGMA journal_mode = WAL;
-- name: format
PRAGMA user_version;
-- name: begin_read
BEGIN;
-- name: begin_write
BEGIN IMMEDIATE;
-- name: commit
COMMIT;
-- name: rollback
ROLLBACK;

-- name: disconnect_all
UPDATE processes SET stream = 0 WHERE stream <> 0;
-- name: connect
INSERT INTO processes (process_id, job, identity, status, sequence, stream)
VALUES (?1, ?2, ?3, ?4, 0, ?5)
ON CONFLICT (process_id) DO UPDATE SET stream = ?5
RETURNING key, sequence;
-- name: disconnect
UPDATE processes SET stream = 0 WHERE key = ?1 AND stream = ?2;
-- name: advance
UPDATE processes SET sequence = ?2, status = ?3 WHERE key = ?1 AND sequence < ?2 RETURNING key;
-- name: put_recording
INSERT INTO recordings (process, recording_id, started_us, recording) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (process, recording_id) DO UPDATE SET recording = excluded.recording;
-- name: put_snapshot
INSERT INTO snapshots (process, snapshot_id, recording_id, time_us) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT DO NOTHING;
-- name: put_piece
INSERT INTO pieces (process, track, gpu, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9);
-- name: add_to_backlog
INSERT INTO backlogs (process, track, gpu, events, chunks) VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT (process, track, gpu)
DO UPDATE SET events = backlogs.events + excluded.events, chunks = backlogs.chunks + excluded.chunks;

-- name: all_processes
SELECT key, identity, status, stream FROM processes;
-- name: processes_of_job
SELECT key, identity, status, stream FROM processes WHERE job = ?1;
-- name: process_by_id
SELECT key, identity, status, stream FROM processes WHERE process_id = ?1;
-- name: process_of_recording
SELECT key, identity, status, stream FROM processes
WHERE key IN (SELECT process FROM recordings WHERE recording_id = ?1);
-- name: process_of_snapshot
SELECT key, identity, status, stream FROM processes
WHERE key IN (SELECT process FROM snapshots WHERE snapshot_id = ?1);

-- name: recording
SELECT recording FROM recordings WHERE process = ?1 AND recording_id = ?2;
-- name: latest_recording
SELECT recording FROM recordings WHERE process = ?1 ORDER BY started_us DESC, rowid DESC LIMIT 1;
-- name: recordings
SELECT recording FROM recordings WHERE process = ?1 ORDER BY started_us, rowid;
-- name: snapshot
SELECT snapshot_id, recording_id, time_us FROM snapshots WHERE process = ?1 AND snapshot_id = ?2;
-- name: latest_snapshot
SELECT snapshot_id, recording_id, time_us FROM snapshots WHERE process = ?1
ORDER BY time_us DESC LIMIT 1;
-- name: snapshots
SELECT snapshot_id, recording_id, time_us FROM snapshots WHERE process = ?1 ORDER BY time_us;
-- name: gpus_of_track
SELECT DISTINCT gpu FROM pieces WHERE process = ?1 AND track = ?2 ORDER BY gpu;
-- name: pieces
SELECT key, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes FROM pieces
WHERE process = ?1 AND track = ?2 AND gpu = ?3 ORDER BY key;

-- name: longest_backlog
SELECT process, track, gpu, events, chunks FROM backlogs WHERE events >= ?1 OR chunks >= ?2
ORDER BY events DESC LIMIT 1;
-- name: delete_piece
DELETE FROM pieces WHERE key = ?1;
-- name: note_if_unused
INSERT INTO unused_blobs (blob, since_us)
SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM pieces WHERE blob = ?1)
ON CONFLICT DO NOTHING;
-- name: unused_blobs
SELECT blob FROM unused_blobs WHERE since_us <= ?1;
-- name: forget_blob
DELETE FROM unused_blobs WHERE blob = ?1;
