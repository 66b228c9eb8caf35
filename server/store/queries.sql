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
-- name: all_processes
SELECT key, identity, status, stream, sequence FROM processes;
-- name: processes_of_job
SELECT key, identity, status, stream, sequence FROM processes WHERE job = ?1;
-- name: process_by_id
SELECT key, identity, status, stream, sequence FROM processes WHERE process_id = ?1;
-- name: process_of_recording
SELECT key, identity, status, stream, sequence FROM processes
WHERE key IN (SELECT process FROM recordings WHERE recording_id = ?1);
-- name: process_of_snapshot
SELECT key, identity, status, stream, sequence FROM processes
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
SELECT key, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes, track, gpu FROM pieces
WHERE process = ?1 AND track = ?2 AND gpu = ?3 ORDER BY key;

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

-- name: process_by_key
SELECT key, identity, status, stream, sequence FROM processes WHERE key = ?1;
-- name: processes_with_findings
SELECT key, identity, status, stream, sequence FROM processes
WHERE job IN (SELECT job FROM processes JOIN verdicts ON process = key WHERE finding_count > 0);
-- name: symbols_after
SELECT key, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes, track, gpu FROM pieces
WHERE process = ?1 AND track = '' AND gpu = 0 AND key > ?2 ORDER BY key;
-- name: chunks_after
SELECT key, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes, track, gpu FROM pieces
WHERE process = ?1 AND key > ?2 AND after_key = 0 AND track NOT IN ('', snapshot_id) ORDER BY key;
-- name: last_chunks
SELECT key, after_key, end_event, snapshot_id, blob, blob_offset, size_bytes, track, gpu FROM pieces
WHERE key IN (
  SELECT max(key) FROM pieces WHERE process = ?1 AND key > ?2 AND after_key = 0 AND track NOT IN ('', snapshot_id)
  GROUP BY gpu
) ORDER BY key;

-- name: unjudged
SELECT key FROM processes WHERE judged < sequence;
-- name: set_judged
UPDATE processes SET judged = ?2 WHERE key = ?1;
-- name: put_verdict
INSERT INTO verdicts (process, finding_count, findings, drifts) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT (process) DO UPDATE SET finding_count = ?2, findings = ?3, drifts = ?4;
-- name: drifts
SELECT drifts FROM verdicts WHERE process = ?1;
-- name: findings
SELECT findings FROM verdicts WHERE process = ?1 AND finding_count > 0;
-- name: put_oom
INSERT INTO ooms (process, gpu, stack, snapshot_id, time_us, event, explained_us, oom)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, -1, ?7)
ON CONFLICT (process, gpu, stack, snapshot_id) DO UPDATE SET time_us = ?5, event = ?6;
-- name: explain_oom
INSERT INTO ooms (process, gpu, stack, snapshot_id, time_us, event, explained_us, oom)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?5, ?7)
ON CONFLICT (process, gpu, stack, snapshot_id) DO UPDATE SET explained_us = ?5, oom = ?7;
-- name: unexplained_ooms
SELECT event FROM ooms WHERE process = ?1 AND explained_us <> time_us;
-- name: ooms
SELECT oom FROM ooms WHERE process = ?1 AND explained_us <> -1 ORDER BY explained_us, stack;

-- name: put_rule
INSERT INTO rules (rule_id, created_us, expires_us, rule) VALUES (?1, ?2, ?3, ?4);
-- name: remove_rule
DELETE FROM rules WHERE rule_id = ?1 OR expires_us BETWEEN 1 AND ?2;
-- name: rules
SELECT rule FROM rules WHERE expires_us = 0 OR expires_us > ?1 ORDER BY created_us;
-- name: put_command
INSERT INTO commands (command_id, command) VALUES (?1, ?2) ON CONFLICT (command_id) DO UPDATE SET command = ?2;
-- name: forget_commands
DELETE FROM commands WHERE key <= (SELECT max(key) FROM commands) - ?1;
-- name: commands
SELECT command FROM commands ORDER BY key;
