#include "server/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

int vs_store_open(vs_store *store, const char *folder) {
  char catalog[PATH_MAX];
  VS_TRY(vs_path(store->folder, "%s", folder));
  VS_TRY(vs_path(store->blobs, "%s/blobs", folder));
  /* SQLite reads a name that starts with "file:" as a URI. */
  VS_TRY(vs_path(catalog, "%s%s/catalog.sqlite", *folder == '/' ? "" : "./", folder));
  return vs_catalog_open(catalog, &store->catalog);
}

void vs_store_close(vs_store *store) {
  vs_catalog_close(store->catalog);
}

static int lock_folder(const char *folder) {
  char path[PATH_MAX];
  VS_TRY(vs_path(path, "%s/lock", folder));
  int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0) return vs_fail_errno("cannot write to the data folder %s", folder);
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) return VS_OK;
  int status = errno != EWOULDBLOCK ? vs_fail_errno("cannot lock %s", path)
                                    : vs_fail(VS_ERR_UNAVAILABLE,
                                              "another aggregator is using %s. Stop it, or choose "
                                              "another folder with --data",
                                              folder);
  close(lock);
  return status;
}

int vs_store_claim(const char *folder) {
  VS_TRY(vs_folder_make(folder));
  VS_TRY(lock_folder(folder));
  vs_store store;
  VS_TRY(vs_store_open(&store, folder));
  int status = vs_folder_make(store.blobs);
  if (status == VS_OK) status = vs_folder_sync(folder);
  if (status == VS_OK) status = vs_catalog_run(store.catalog, "disconnect_all", NULL, NULL, NULL);
  vs_store_close(&store);
  return status;
}
