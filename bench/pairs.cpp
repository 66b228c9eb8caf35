// Allocates and frees through PyTorch's allocator from C++, so that no Python is in the timed loop.
#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>

// Returns nanoseconds for each pair.
extern "C" double time_pairs(int count) {
  auto *allocator = c10::cuda::CUDACachingAllocator::get();
  auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < count; i++) allocator->raw_delete(allocator->raw_alloc(4096));
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - began)
             .count() /
         count;
}
