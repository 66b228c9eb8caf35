/* Checking and storing what uploaders send. */
#include <string.h>

#include "base/id.h"
#include "history/codec.h"
#include "server/store/blobs.h"
#include "server/store/store.h"

/* What the catalog needs from inside a chunk. */
typedef struct vs_chunk_facts {
  uint64_t events;
  uint64_t end_event;
  const char *snapshot_id;
} chunk_facts;

#define REQUIRE(condition, what)                                                                   \
  if (!(condition)) return vs_fail(VS_ERR_INVALID, what)

static bool is_name(const char *text) {
  return strlen(text) <= VS_MAX_NAME_BYTES;
}

static bool is_id(const char *text) {
  return vs_is_hex_id(text, 16);
}

static int check_hello(const vs_pb_process *hello) {
  REQUIRE(vs_is_hex_id(hello->process_id, 32), "a process_id must be 32 hexadecimal digits");
  REQUIRE(*hello->job && is_name(hello->job) && is_name(hello->run_id) && is_name(hello->host),
          "a process needs a job, and its job, run_id and host may have at most 255 bytes");
  REQUIRE(strlen(hello->limitation) <= VS_MAX_NOTE_BYTES,
          "a limitation may have at most 511 bytes");
  REQUIRE(hello->n_labels <= VS_MAX_LABELS, "a process may have at most 32 labels");
  for (size_t i = 0; i < hello->n_labels; i++)
    REQUIRE(is_name(hello->labels[i]->key) && is_name(hello->labels[i]->value),
            "a label's key and value may have at most 255 bytes");
  return VS_OK;
}

static int check_recording(const vs_pb_recording *recording) {
  vs_options options;
  REQUIRE(is_id(recording->recording_id), "a recording_id must be 16 hexadecimal digits");
  return vs_pb_options_read(recording->options, &options);
}

static int check_status(const vs_pb_status *status) {
  REQUIRE(status, "a batch needs a status");
  uint64_t gpus = 0;
  for (size_t i = 0; i < status->n_counters; i++) {
    const vs_pb_counters *counters = status->counters[i];
    REQUIRE(counters->gpu < VS_MAX_GPUS && !(gpus >> counters->gpu & 1) && is_name(counters->uuid),
            "counters must be for different GPUs, each below 64");
    gpus |= (uint64_t)1 << counters->gpu;
  }
  return status->recording ? check_recording(status->recording) : VS_OK;
}

static int check_chunk(const vs_pb_track_chunk *sent, vs_arena *scratch, vs_arena *arena,
                       chunk_facts *facts) {
  const vs_pb_chunk *chunk = vs_codec_expand_chunk(scratch, vs_pb_bytes(sent->data));
  if (!chunk) return VS_ERR_INVALID;
  REQUIRE(sent->gpu < VS_MAX_GPUS, "a chunk's GPU must be below 64");
  REQUIRE(is_id(*sent->recording_id ? sent->recording_id : chunk->snapshot_id) &&
              (!*chunk->snapshot_id || is_id(chunk->snapshot_id)),
          "a chunk needs a recording_id or a snapshot_id, of 16 hexadecimal digits");
  REQUIRE(chunk->first_event < INT64_MAX / 2, "a chunk's first_event is impossible");
  uint64_t events = chunk->events->actions.len;
  *facts =
      (chunk_facts){events, chunk->first_event + events, vs_arena_text(arena, chunk->snapshot_id)};
  return VS_OK;
}

int vs_store_check(vs_entry *entry, vs_arena *arena) {
  if (entry->hello) return check_hello(entry->hello);
  const vs_pb_batch *batch = entry->batch;
  if (!batch) return VS_OK;
  REQUIRE(batch->sequence > 0 && batch->sequence <= INT64_MAX, "batches are numbered from 1");
  VS_TRY(check_status(batch->status));
  for (size_t i = 0; i < batch->n_recordings; i++) VS_TRY(check_recording(batch->recordings[i]));
  for (size_t i = 0; i < batch->n_snapshots; i++)
    REQUIRE(is_id(batch->snapshots[i]->snapshot_id) &&
                (!*batch->snapshots[i]->recording_id || is_id(batch->snapshots[i]->recording_id)),
            "a snapshot's ids must be 16 hexadecimal digits");
  REQUIRE(batch->n_ooms <= VS_MAX_BATCH_OOMS, "a batch may have at most 256 out-of-memory events");
  for (size_t i = 0; i < batch->n_ooms; i++)
    REQUIRE(batch->ooms[i]->counters && batch->ooms[i]->time_us >= 0 &&
                (!*batch->ooms[i]->snapshot_id || is_id(batch->ooms[i]->snapshot_id)),
            "an out-of-memory event needs counters, a time, and a valid snapshot_id or none");
  entry->chunk_facts = vs_arena_alloc(arena, batch->n_chunks, sizeof(chunk_facts));
  int status = VS_OK;
  for (size_t i = 0; i < batch->n_symbols + batch->n_chunks && status == VS_OK; i++) {
    vs_arena scratch = {0};
    if (i < batch->n_chunks)
      status = check_chunk(batch->chunks[i], &scratch, arena, &entry->chunk_facts[i]);
    else if (!vs_codec_expand_symbols(&scratch, vs_pb_bytes(batch->symbols[i - batch->n_chunks])))
      status = VS_ERR_INVALID;
    if (i < batch->n_chunks) entry->events += entry->chunk_facts[i].events;
    vs_arena_free(&scratch);
  }
  return status;
}

typedef struct {
  vs_store *store;
  vs_catalog *catalog;
  vs_arena arena;
  vs_blob blob;
} commit;

static int write_hello(commit *work, vs_entry *entry) {
  vs_pb_status *status = VS_PB_NEW(&work->arena, status);
  status->time_us = entry->hello->started_us;
  vs_rows rows;
  VS_TRY(VS_QUERY(work->catalog, &work->arena, &rows, "connect", VS_TEXT(entry->hello->process_id),
                  VS_TEXT(entry->hello->job), VS_BYTES(vs_pb_pack(&work->arena, entry->hello)),
                  VS_BYTES(vs_pb_pack(&work->arena, status)), VS_NUMBER(entry->stream)));
  entry->process = rows.rows[0][0].number;
  entry->sequence = (uint64_t)rows.rows[0][1].number;
  return VS_OK;
}

static int write_piece(commit *work, int64_t process, const char *track, uint32_t gpu,
                       const chunk_facts *facts, ProtobufCBinaryData frame) {
  uint64_t offset = vs_blob_add(&work->blob, &work->arena, vs_pb_bytes(frame));
  return VS_EXECUTE(work->catalog, "put_piece", VS_NUMBER(process), VS_TEXT(track), VS_NUMBER(gpu),
                    VS_NUMBER(0), VS_NUMBER(facts->end_event), VS_TEXT(facts->snapshot_id),
                    VS_TEXT(work->blob.name.text), VS_NUMBER(offset), VS_NUMBER(frame.len));
}

static int write_chunk(commit *work, int64_t process, const vs_pb_track_chunk *chunk,
                       const chunk_facts *facts) {
  const char *track = *chunk->recording_id ? chunk->recording_id : facts->snapshot_id;
  return write_piece(work, process, track, chunk->gpu, facts, chunk->data);
}

static int write_batch(commit *work, const vs_entry *entry) {
  const vs_pb_batch *batch = entry->batch;
  vs_value process = VS_NUMBER(entry->process);
  vs_rows advanced;
  VS_TRY(VS_QUERY(work->catalog, &work->arena, &advanced, "advance", process,
                  VS_NUMBER(batch->sequence), VS_BYTES(vs_pb_pack(&work->arena, batch->status))));
  if (advanced.count == 0) return VS_OK;
  for (size_t i = 0; i < batch->n_symbols; i++)
    VS_TRY(write_piece(work, entry->process, "", 0, &(chunk_facts){.snapshot_id = ""},
                       batch->symbols[i]));
  for (size_t i = 0; i < batch->n_chunks; i++)
    VS_TRY(write_chunk(work, entry->process, batch->chunks[i], &entry->chunk_facts[i]));
  for (size_t i = 0; i < batch->n_ooms; i++)
    VS_TRY(vs_store_put_oom(work->store, entry->process, batch->ooms[i], NULL));
  for (size_t i = 0; i < batch->n_recordings; i++) {
    const vs_pb_recording *recording = batch->recordings[i];
    VS_TRY(VS_EXECUTE(work->catalog, "put_recording", process, VS_TEXT(recording->recording_id),
                      VS_NUMBER(recording->started_us),
                      VS_BYTES(vs_pb_pack(&work->arena, recording))));
  }
  for (size_t i = 0; i < batch->n_snapshots; i++) {
    const vs_pb_snapshot *snapshot = batch->snapshots[i];
    VS_TRY(VS_EXECUTE(work->catalog, "put_snapshot", process, VS_TEXT(snapshot->snapshot_id),
                      VS_TEXT(snapshot->recording_id), VS_NUMBER(snapshot->time_us)));
  }
  return VS_OK;
}

static int write_entry(commit *work, vs_entry *entry) {
  if (entry->hello) return write_hello(work, entry);
  if (entry->batch) return write_batch(work, entry);
  return VS_EXECUTE(work->catalog, "disconnect", VS_NUMBER(entry->process),
                    VS_NUMBER(entry->stream));
}

/* The blob is durable before the catalog names it, so a crash between the two leaves only a stray
 * file, and the batches are sent again. */
int vs_store_write(vs_store *store, vs_entry **entries, size_t count) {
  VS_TRY(vs_catalog_begin(store->catalog, true));
  commit work = {store, store->catalog, .blob = vs_blob_begin()};
  int status = VS_OK;
  for (size_t i = 0; i < count && status == VS_OK; i++) status = write_entry(&work, entries[i]);
  if (status == VS_OK) status = vs_blobs_write(store->blobs, &work.blob);
  status = vs_catalog_end(store->catalog, status);
  vs_arena_free(&work.arena);
  return status;
}
