/* Checkpoints, and deleting what they make unnecessary. */
#include "base/clock.h"
#include "server/store/blobs.h"
#include "server/store/pieces.h"

typedef struct {
  vs_store *store;
  vs_arena arena;
  int64_t process;
  const char *track;
  uint32_t gpu;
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

int vs_store_put_checkpoint(vs_store *store, const vs_new_checkpoint *checkpoint) {
  chore work = {store, .process = checkpoint->process, checkpoint->track, checkpoint->gpu};
  vs_blob blob = vs_blob_begin();
  uint64_t offset = vs_blob_add(&blob, &work.arena, checkpoint->frame);
  int status = vs_blobs_write(store->blobs, &blob);
  if (status == VS_OK) status = vs_catalog_begin(store->catalog, true);
  if (status == VS_OK)
    status = VS_EXECUTE(store->catalog, "put_piece", VS_NUMBER(work.process), VS_TEXT(work.track),
                        VS_NUMBER(work.gpu), VS_NUMBER(checkpoint->after_key),
                        VS_NUMBER(checkpoint->events), VS_TEXT(""), VS_TEXT(blob.name.text),
                        VS_NUMBER(offset), VS_NUMBER(checkpoint->frame.size));
  if (status == VS_OK) status = prune(&work);
  vs_arena_free(&work.arena);
  return vs_catalog_end(store->catalog, status);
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

int vs_store_upkeep(vs_store *store) {
  chore work = {store};
  int status = remove_unused_blobs(&work);
  vs_arena_free(&work.arena);
  return status;
}
