// What plain CUDA driver calls take for the work of `hcq bench latency`, measured the same way.
// It prints medians in nanoseconds, as JSON. compare_cuda.py builds and runs it.
//
//   nvcc -O2 tools/plain_cuda.cpp -lcuda -o plain_cuda && ./plain_cuda kernels/suite.ptx

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int SAMPLES = 30;
constexpr int CHAIN = 2000;
// The count moves from place to place, since a launch's time depends on its word's address.
constexpr int PLACES = 64;
constexpr int PLACE_BYTES = 4096;
constexpr int ROUND_TRIPS = 100;

void require(bool holds, const char *what) {
  if (!holds) {
    std::fprintf(stderr, "failed: %s\n", what);
    std::exit(1);
  }
}

#define CHECK(call) require((call) == CUDA_SUCCESS, #call)

// After one run to warm up.
template <typename Run> double median(Run run) {
  run();
  std::vector<double> samples(SAMPLES);
  std::generate(samples.begin(), samples.end(), run);
  std::sort(samples.begin(), samples.end());
  return (samples[(SAMPLES - 1) / 2] + samples[SAMPLES / 2]) / 2;
}

double round_trip(CUstream stream) {
  void *host;
  CHECK(cuMemHostAlloc(&host, sizeof(cuuint64_t), CU_MEMHOSTALLOC_DEVICEMAP));
  auto *word = static_cast<volatile cuuint64_t *>(host);
  cuuint64_t count = *word = 0;
  return median([&] {
    auto start = Clock::now();
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
      CHECK(cuStreamWriteValue64(stream, reinterpret_cast<CUdeviceptr>(host), ++count, 0));
      for (long looks = 0; *word < count; looks++) {
        require(looks < 10'000'000'000, "the store arrives");
      }
    }
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / ROUND_TRIPS;
  });
}

CUdeviceptr place(CUdeviceptr memory, int launch) { return memory + launch % PLACES * PLACE_BYTES; }

// The device's time for each launch of the chain that `launch` starts.
template <typename Launch> double chain(CUstream stream, CUdeviceptr memory, Launch launch) {
  const std::vector<char> zeros(PLACES * PLACE_BYTES);
  CUevent start, end;
  CHECK(cuEventCreate(&start, CU_EVENT_DEFAULT));
  CHECK(cuEventCreate(&end, CU_EVENT_DEFAULT));
  return median([&] {
    float count, milliseconds;
    // After a memset instead, the graph measures a fifth slower.
    CHECK(cuMemcpyHtoD(memory, zeros.data(), zeros.size()));
    CHECK(cuCtxSynchronize());
    CHECK(cuEventRecord(start, stream));
    launch();
    CHECK(cuEventRecord(end, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH(&count, place(memory, CHAIN), sizeof count));
    require(count == CHAIN, "every launch runs after the one before");
    CHECK(cuEventElapsedTime(&milliseconds, start, end));
    return milliseconds * 1e6 / CHAIN;
  });
}

}  // namespace

int main(int count, char **arguments) {
  require(count == 2, "the one argument names suite.ptx");
  CUdevice device;
  CUcontext context;
  CUstream stream;
  CUmodule module;
  CUfunction add_one;
  CUdeviceptr memory;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CHECK(cuModuleLoad(&module, arguments[1]));
  CHECK(cuModuleGetFunction(&add_one, module, "add_one"));
  CHECK(cuMemAlloc(&memory, PLACES * PLACE_BYTES));

  auto launches = [&] {
    for (int launch = 0; launch < CHAIN; launch++) {
      CUdeviceptr from = place(memory, launch), to = place(memory, launch + 1);
      void *parameters[] = {&to, &from};
      CHECK(cuLaunchKernel(add_one, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr));
    }
  };
  CUgraph graph;
  CUgraphExec instance;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launches();
  CHECK(cuStreamEndCapture(stream, &graph));
  CHECK(cuGraphInstantiateWithFlags(&instance, graph, 0));

  double trip = round_trip(stream);
  double by_stream = chain(stream, memory, launches);
  double by_graph = chain(stream, memory, [&] { CHECK(cuGraphLaunch(instance, stream)); });
  std::printf("{\"round_trip\": %.1f, \"stream_chain\": %.1f, \"graph_chain\": %.1f}\n", trip,
              by_stream, by_graph);
}
