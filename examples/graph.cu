// A CUDA program on vramscope's allocator: a buffer that two streams share, and a CUDA graph.
//
//   nvcc -g graph.cu -Ibuild/include -Lbuild/lib -lvramscope -Xlinker -rpath=$PWD/build/lib -o graph
//   vramscope run -- ./graph
#include <cstdio>
#include <cstdlib>
#include <vramscope.h>

constexpr int COUNT = 1 << 22;
constexpr int LAUNCHES = 10;

static void check(int status) {
  if (status == VS_OK) return;
  fprintf(stderr, "graph: %s\n", vs_last_error());
  exit(1);
}

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "graph: %s\n", cudaGetErrorString(error));
  exit(1);
}

static int *allocate(cudaStream_t stream) {
  void *pointer;
  check(vs_malloc(&pointer, COUNT * sizeof(int), 0, stream));
  return static_cast<int *>(pointer);
}

__global__ void add_one(int *to, const int *from) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = from[index] + 1;
}

static bool is_stream(void *wanted, vs_stream stream) {
  return stream == wanted;
}

// Each launch adds two. The scratch buffer stays the graph's own, although it is freed here.
static cudaGraphExec_t capture(cudaStream_t stream, vs_pool pool, int *values) {
  check(vs_pool_begin(0, pool, is_stream, stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  int *scratch = allocate(stream);
  add_one<<<COUNT / 256, 256, 0, stream>>>(scratch, values);
  add_one<<<COUNT / 256, 256, 0, stream>>>(values, scratch);
  check(vs_free(scratch));
  cudaGraph_t graph;
  check(cudaStreamEndCapture(stream, &graph));
  check(vs_pool_end(0, pool));

  cudaGraphExec_t runnable;
  check(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
  check(cudaGraphDestroy(graph));
  return runnable;
}

int main() {
  cudaStream_t compute;
  cudaStream_t copy;
  check(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
  check(cudaStreamCreateWithFlags(&copy, cudaStreamNonBlocking));
  int *values = allocate(compute);
  check(cudaMemsetAsync(values, 0, COUNT * sizeof(int), compute));

  vs_pool pool = {{1, 0}};
  cudaGraphExec_t graph = capture(compute, pool, values);
  for (int i = 0; i < LAUNCHES; i++) check(cudaGraphLaunch(graph, compute));
  check(cudaStreamSynchronize(compute));

  // The free does not wait, and the block is not reused until the copy is done.
  int last = -1;
  check(cudaMemcpyAsync(&last, values + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost, copy));
  check(vs_record_stream(values, 0, copy));
  check(vs_free(values));
  check(cudaStreamSynchronize(copy));

  check(cudaGraphExecDestroy(graph));
  check(vs_pool_release(0, pool));
  check(vs_empty_cache());
  vs_stats stats;
  check(vs_get_stats(0, &stats));
  printf("value %d, peak %llu, reserved %llu\n", last, static_cast<unsigned long long>(stats.peak_reserved_bytes), static_cast<unsigned long long>(stats.reserved_bytes));
}
