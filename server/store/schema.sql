-- The catalog, format 1. BLOB columns hold packed messages of proto/vramscope/v1.

CREATE TABLE processes (
  key INTEGER PRIMARY KEY AUTOINCREMENT,
  process_id TEXT NOT NULL UNIQUE,
  job TEXT NOT NULL,
  identity BLOB NOT NULL,     -- Process
  status BLOB NOT NULL,       -- Status
  sequence INTEGER NOT NULL,  -- Of the latest stored batch.
  judged INTEGER NOT NULL DEFAULT 0, -- The sequence as of its last final verdict.
  stream INTEGER NOT NULL     -- Its open stream, or 0.
);
CREATE INDEX processes_by_job ON processes (job);

CREATE TABLE recordings (
  process INTEGER NOT NULL,
  recording_id TEXT NOT NULL,
  started_us INTEGER NOT NULL,
  recording BLOB NOT NULL,    -- Recording
  PRIMARY KEY (process, recording_id)
);
CREATE INDEX recordings_by_id ON recordings (recording_id);

CREATE TABLE snapshots (
  process INTEGER NOT NULL,
  snapshot_id TEXT NOT NULL,
  recording_id TEXT NOT NULL, -- Empty outside a recording.
  time_us INTEGER NOT NULL,
  PRIMARY KEY (process, snapshot_id)
);
CREATE INDEX snapshots_by_id ON snapshots (snapshot_id);

-- Each row is one zstd frame in a blob. A track's chunks are in the order of their keys.
CREATE TABLE pieces (
  key INTEGER PRIMARY KEY AUTOINCREMENT,
  process INTEGER NOT NULL,
  track TEXT NOT NULL,        -- A recording's id, a lone snapshot's id, or empty for symbols.
  gpu INTEGER NOT NULL,
  after_key INTEGER NOT NULL, -- For a checkpoint, the last chunk that it covers. Otherwise 0.
  end_event INTEGER NOT NULL, -- How many events the track has at the end of this piece.
  snapshot_id TEXT NOT NULL,
  blob TEXT NOT NULL,
  blob_offset INTEGER NOT NULL,
  size_bytes INTEGER NOT NULL
);
CREATE INDEX pieces_by_track ON pieces (process, track, gpu);
CREATE INDEX pieces_by_process ON pieces (process, key);
CREATE INDEX pieces_by_blob ON pieces (blob);

-- What the leak analysis has found in a process.
CREATE TABLE verdicts (
  process INTEGER PRIMARY KEY,
  finding_count INTEGER NOT NULL,
  findings BLOB NOT NULL, -- Findings
  drifts BLOB NOT NULL    -- Growth: the floors of its counters.
);

CREATE TABLE ooms (
  process INTEGER NOT NULL,
  gpu INTEGER NOT NULL,
  stack INTEGER NOT NULL,
  snapshot_id TEXT NOT NULL,
  time_us INTEGER NOT NULL,
  event BLOB NOT NULL,          -- OomEvent
  explained_us INTEGER NOT NULL, -- The time of the event that `oom` explains, or -1.
  oom BLOB NOT NULL,            -- Oom
  PRIMARY KEY (process, gpu, stack, snapshot_id)
);

CREATE TABLE rules (
  rule_id TEXT PRIMARY KEY,
  created_us INTEGER NOT NULL,
  expires_us INTEGER NOT NULL,
  rule BLOB NOT NULL -- Rule
);

CREATE TABLE commands (
  key INTEGER PRIMARY KEY,
  command_id INTEGER NOT NULL UNIQUE,
  command BLOB NOT NULL -- LoggedCommand
);

CREATE TABLE unused_blobs (
  blob TEXT PRIMARY KEY,
  since_us INTEGER NOT NULL
);

PRAGMA user_version = 1;
