#include <pthread.h>

#include "tests/unit/unit.h"

static vs_stats stats_of(int gpu) {
  vs_stats stats;
  assert_ok(vs_get_stats(gpu, &stats));
  return stats;
}

static void *allocate(size_t size_bytes) {
  void *pointer;
  assert_ok(vs_malloc(&pointer, size_bytes, 0, NULL));
  return pointer;
}

static int free_everything(void **state) {
  vs_layout layout;
  assert_ok(vs_get_layout(&layout));
  for (size_t i = 0; i < layout.block_count; i++)
    if (layout.blocks[i].state == VS_BLOCK_ALLOCATED)
      assert_ok(vs_free((void *)layout.blocks[i].address));
  vs_layout_free(&layout);
  assert_ok(vs_empty_cache());
  assert_int_equal(stats_of(0).reserved_bytes + stats_of(1).reserved_bytes, 0);
  return vs_reset_peak(0, NULL);
}

TEST(sizes_are_rounded_as_pytorch_rounds_them) {
  const size_t requests[] = {256, 512, 800, 1024};
  const size_t allocated[] = {512, 1024, 2048, 3072};
  for (size_t i = 0; i < VS_COUNT(requests); i++) {
    allocate(requests[i]);
    assert_int_equal(stats_of(0).allocated_bytes, allocated[i]);
    assert_int_equal(stats_of(0).reserved_bytes, 2097152);
  }
  allocate(4000000);
  assert_int_equal(stats_of(0).allocated_bytes, 3072 + 4000256);
  assert_int_equal(stats_of(0).requested_bytes, 256 + 512 + 800 + 1024 + 4000000);
  assert_int_equal(stats_of(0).reserved_bytes, 22 * VS_MIB);
}

TEST(a_small_remainder_stays_with_a_large_block) {
  size_t size_bytes;
  char *pointer = allocate(11534436);
  assert_ok(vs_block_size(pointer + 12000000, &size_bytes));
  assert_int_equal(size_bytes, 12582912);
  assert_ok(vs_free(pointer));
  assert_int_equal(vs_block_size(pointer, &size_bytes), VS_ERR_NOT_FOUND);
}

TEST(the_best_fit_is_reused_but_only_on_its_stream) {
  void *large = allocate(30 * VS_MIB);
  void *fitting = allocate(12 * VS_MIB);
  assert_ok(vs_free(large));
  assert_ok(vs_free(fitting));
  void *elsewhere;
  assert_ok(vs_malloc(&elsewhere, 12 * VS_MIB, 0, (vs_stream)0x1000));
  assert_int_equal(stats_of(0).reserved_bytes, 54 * VS_MIB);
  assert_ptr_equal(allocate(12 * VS_MIB), fitting);
}

TEST(the_cache_is_freed_before_running_out) {
  assert_ok(vs_free(allocate(600 * VS_MIB)));
  vs_stats before = stats_of(0);
  allocate(700 * VS_MIB);
  assert_int_equal(stats_of(0).retries, before.retries + 1);
  assert_int_equal(stats_of(0).reserved_bytes, 700 * VS_MIB);
  void *pointer;
  assert_int_equal(vs_malloc(&pointer, 400 * VS_MIB, 0, NULL), VS_ERR_OUT_OF_MEMORY);
  assert_non_null(strstr(vs_last_error(), "allocate 400.00 MiB. GPU 0 has 324.00 MiB free, of 1.00 "
                                          "GiB. This allocator has 700.00 MiB allocated"));
  assert_int_equal(vs_malloc(&pointer, SIZE_MAX, 0, NULL), VS_ERR_OUT_OF_MEMORY);
  assert_int_equal(stats_of(0).ooms, before.ooms + 2);
}

TEST(a_peak_reset_frees_nothing_and_spares_the_lifetime_peak) {
  allocate(512);
  assert_ok(vs_free(allocate(900 * VS_MIB)));
  uint64_t previous;
  assert_ok(vs_reset_peak(0, &previous));
  assert_int_equal(previous, 900 * VS_MIB + 512);
  assert_int_equal(stats_of(0).peak_allocated_bytes, 512);
  assert_int_equal(stats_of(0).lifetime_peak_allocated_bytes, previous);
  assert_int_equal(stats_of(0).reserved_bytes, 902 * VS_MIB);
}

TEST(misuse_is_an_error_that_changes_nothing) {
  char *pointer = allocate(4096);
  void *other;
  assert_int_equal(vs_free(pointer + 512), VS_ERR_INVALID);
  assert_int_equal(vs_malloc(&other, 1, 2, NULL), VS_ERR_INVALID);
  assert_int_equal(stats_of(0).allocated_bytes, 4096);
  assert_ok(vs_free(pointer));
  assert_int_equal(vs_free(pointer), VS_ERR_INVALID);
  assert_null(allocate(0));
  assert_int_equal(stats_of(0).allocated_bytes, 0);
}

static void free_and_note(void *context, const vs_oom *oom) {
  void **held = context;
  if (*held && oom->limit_bytes == 256 * VS_MIB && oom->size_bytes == 100 * VS_MIB &&
      vs_free(*held) == VS_OK)
    *held = NULL;
}

TEST(a_fraction_is_a_limit_and_an_observer_may_call_the_allocator) {
  static void *held;
  assert_ok(vs_add_oom_observer(free_and_note, &held));
  assert_int_equal(vs_set_memory_fraction(0, 1.5), VS_ERR_INVALID);
  assert_ok(vs_configure("per_process_memory_fraction:0.25"));
  held = allocate(200 * VS_MIB);
  void *pointer;
  assert_int_equal(vs_malloc(&pointer, 100 * VS_MIB, 0, NULL), VS_ERR_OUT_OF_MEMORY);
  assert_non_null(strstr(vs_last_error(), "The memory fraction allows 256.00 MiB."));
  assert_null(held);
  for (int gpu = 0; gpu < 2; gpu++) assert_ok(vs_set_memory_fraction(gpu, 1));
  allocate(900 * VS_MIB);
}

enum { THREADS = 4, ROUNDS = 20000, HELD = 16 };

static void *churn(void *argument) {
  uint64_t seed = (uintptr_t)argument << 32;
  void *held[HELD] = {0};
  uintptr_t failures = 0;
  for (int i = 0; i < ROUNDS; i++) {
    void **slot = &held[draw(&seed, HELD)];
    failures += vs_free(*slot) < 0;
    failures += vs_malloc(slot, 1 + draw(&seed, 3 * VS_MIB), (int)draw(&seed, 2), NULL) < 0;
    if (i % 16 == 0) failures += vs_record_stream(*slot, (int)draw(&seed, 2), NULL) < 0;
    if (i % 1000 == 0) failures += vs_empty_cache() < 0 || vs_get_stats(0, &(vs_stats){0}) < 0;
  }
  for (int i = 0; i < HELD; i++) failures += vs_free(held[i]) < 0;
  return (void *)failures;
}

TEST(threads_share_both_gpus) {
  uint64_t before = stats_of(0).allocations + stats_of(1).allocations;
  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
  for (int i = 0; i < THREADS; i++) {
    void *failures;
    pthread_join(threads[i], &failures);
    assert_null(failures);
  }
  assert_int_equal(stats_of(0).allocations + stats_of(1).allocations - before, THREADS * ROUNDS);
  assert_int_equal(stats_of(0).allocated_bytes + stats_of(1).allocated_bytes, 0);
}

#define CLEAN(name) cmocka_unit_test_teardown(name, free_everything)

int main(void) {
  const struct CMUnitTest tests[] = {
      CLEAN(sizes_are_rounded_as_pytorch_rounds_them),
      CLEAN(a_small_remainder_stays_with_a_large_block),
      CLEAN(the_best_fit_is_reused_but_only_on_its_stream),
      CLEAN(the_cache_is_freed_before_running_out),
      CLEAN(a_peak_reset_frees_nothing_and_spares_the_lifetime_peak),
      CLEAN(misuse_is_an_error_that_changes_nothing),
      CLEAN(a_fraction_is_a_limit_and_an_observer_may_call_the_allocator),
      CLEAN(threads_share_both_gpus),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
