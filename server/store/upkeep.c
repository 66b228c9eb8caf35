/* Checkpoints, and deleting what they make unnecessary. */
#include "base/clock.h"
#include "history/codec.h"
#include "server/store/blobs.h"
#include "server/store/pieces.h"

typedef struct {
  vs_store *store;
  vs_arena arena;
  int64_t process;
  const char *track;
  uint32_t gpu;
  int64_t backlog_events;
  int64_t backlog_chunks;
} chore;

/* A reader may end at any snapshot or at the last chunk, and needs the window before that. The end
 * moves on, so every checkpoint inside its window will be needed too, unless there is no window. */
static bool *find_needed(chore *work, const vs_pieces *pieces, const vs_pb_recording *recording) {
  bool *needed = vs_arena_alloc(&work->arena, pieces->count, sizeof *needed);
  const vs_piece *end = vs_pieces_last_chunk(pieces, NULL);
  bool is_windowed = vs_history_window_begin(recording, UINT64_MAX) > 0;
  for (size_t p = 0; p < pieces->count; p++) {
    const vs_piece *last = &pieces->items[p];
    if (last != end && (!*last->snapshot_id || !is_windowed)) continue;
    uint64_t window_begin = vs_history_window_begin(recording, last->end_event);
    vs_span window = vs_pieces_span(pieces, last, window_begin);
    vs_span totals = vs_pieces_span(pieces, last, last->end_event);
    for (size_t i = 0; i < pieces->count; i++) {
      const vs_piece *piece = &pieces->items[i];
      bool will_be =
          last == end && is_windowed && piece->after_key && piece->end_event > window_begin;
      needed[i] |=
          piece == last || will_be || vs_span_has(&window, piece) || vs_span_has(&totals, piece);
    }
  }
  return needed;
}

static int prune(chore *work) {
  vs_catalog *catalog = work->store->catalog;
  vs_pb_recording *recording;
  vs_pieces pieces;
  VS_TRY(vs_pieces_recording(work->store, work->process, work->track, &work->arena, &recording));
  VS_TRY(vs_pieces_list(work->store, work->process, work->track, work->gpu, &work->arena, &pieces));
  const bool *needed = find_needed(work, &pieces, recording);
  for (size_t i = 0; i < pieces.count; i++) {
    if (needed[i]) continue;
    VS_TRY(VS_EXECUTE(catalog, "delete_piece", VS_NUMBER(pieces.items[i].key)));
    VS_TRY(VS_EXECUTE(catalog, "note_if_unused", VS_TEXT(pieces.items[i].blob),
                      VS_NUMBER(vs_wall_us())));
  }
  return VS_OK;
}

static int store_checkpoint(chore *work, const vs_piece *last, vs_bytes frame) {
  vs_catalog *catalog = work->store->catalog;
  vs_blob blob = vs_blob_begin();
  uint64_t offset = vs_blob_add(&blob, &work->arena, frame);
  VS_TRY(vs_blobs_write(work->store->blobs, &blob));
  VS_TRY(vs_catalog_begin(catalog, true));
  vs_value process = VS_NUMBER(work->process);
  int status = VS_EXECUTE(catalog, "put_piece", process, VS_TEXT(work->track), VS_NUMBER(work->gpu),
                          VS_NUMBER(last->key), VS_NUMBER(last->end_event), VS_TEXT(""),
                          VS_TEXT(blob.name.text), VS_NUMBER(offset), VS_NUMBER(frame.size));
  if (status == VS_OK)
    status =
        VS_EXECUTE(catalog, "add_to_backlog", process, VS_TEXT(work->track), VS_NUMBER(work->gpu),
                   VS_NUMBER(-work->backlog_events), VS_NUMBER(-work->backlog_chunks));
  if (status == VS_OK) status = prune(work);
  return vs_catalog_end(catalog, status);
}

static int checkpoint(chore *work) {
  vs_pieces pieces;
  VS_TRY(vs_pieces_list(work->store, work->process, work->track, work->gpu, &work->arena, &pieces));
  const vs_piece *last = vs_pieces_last_chunk(&pieces, NULL);
  if (!last) return vs_fail(VS_ERR_CORRUPT, "the catalog has a backlog with no chunks");
  vs_track track = {0};
  VS_TRY(vs_pieces_read(work->store, &pieces, last, last->end_event, &work->arena, &track));
  vs_replay replay;
  vs_history_replay(&track, &replay, NULL);
  vs_bytes frame = vs_codec_compress(&work->arena, vs_replay_checkpoint(&replay, &work->arena));
  vs_replay_free(&replay);
  return store_checkpoint(work, last, frame);
}

static int remove_unused_blobs(chore *work) {
  vs_rows rows;
  int64_t before_us = vs_wall_us() - (int64_t)VS_BLOB_GRACE_MS * 1000;
  VS_TRY(VS_QUERY(work->store->catalog, &work->arena, &rows, "unused_blobs", VS_NUMBER(before_us)));
  if (rows.count == 0) return VS_OK;
  for (size_t i = 0; i < rows.count; i++) vs_blobs_remove(work->store->blobs, rows.rows[i][0].text);
  int status = vs_catalog_begin(work->store->catalog, true);
  for (size_t i = 0; i < rows.count && status == VS_OK; i++)
    status = VS_EXECUTE(work->store->catalog, "forget_blob", rows.rows[i][0]);
  return vs_catalog_end(work->store->catalog, status);
}

static int do_chores(chore *work) {
  VS_TRY(remove_unused_blobs(work));
  vs_rows rows;
  VS_TRY(VS_QUERY(work->store->catalog, &work->arena, &rows, "longest_backlog",
                  VS_NUMBER(VS_CHECKPOINT_EVENTS), VS_NUMBER(VS_CHECKPOINT_CHUNKS)));
  if (rows.count == 0) return 0;
  const vs_value *row = rows.rows[0];
  work->process = row[0].number;
  work->track = row[1].text;
  work->gpu = (uint32_t)row[2].number;
  work->backlog_events = row[3].number;
  work->backlog_chunks = row[4].number;
  VS_TRY(checkpoint(work));
  return 1;
}

int vs_store_upkeep(vs_store *store) {
  chore work = {store};
  int status = do_chores(&work);
  vs_arena_free(&work.arena);
  return status;
}
