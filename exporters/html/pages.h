/* A timeline's full detail, cut into pages. Each begins with the allocator's whole state, so a
 * viewer can have any of them without the others. The same events always give the same pages. */
#ifndef VS_EXPORTERS_HTML_PAGES_H
#define VS_EXPORTERS_HTML_PAGES_H

#include "exporters/html/overview.h"

typedef struct vs_pages vs_pages;

/* Only pages from `first` up to `end` are kept. It takes over the tags of the model's blocks. */
vs_pages *vs_pages_new(size_t first, size_t end);

/* Begins a page at this moment: the first, or one that follows a layout. */
void vs_pages_begin(vs_pages *pages, vs_model *model, const vs_moment *moment);

/* `event` is the one being applied, or NULL for a layout. The moment is the one that it leads to.
 */
void vs_pages_change(vs_pages *pages, vs_model_block *block, bool born, const vs_event *event,
                     const vs_moment *moment);
void vs_pages_add(vs_pages *pages, vs_model *model, const vs_event *event, const vs_moment *moment);

/* Says that the latest moment is the highest so far. */
void vs_pages_note_peak(vs_pages *pages);

/* Lists every page, with the data of as many as fit the budget: the peak's, the last, and then
 * those nearest the peak. Frees it. */
json_t *vs_pages_finish(vs_pages *pages, uint64_t budget_bytes);

#endif
