#include "backends/cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "backends/cpu/kernels/cpu_builder.h"
#include "format/abi.h"
#include "support/mapping.h"

namespace tenon {
namespace {

/// More independent sums than any CPU has multiply-adds in flight, and few enough for AVX2's
/// registers.
constexpr int chains = 12;
constexpr int64_t rounds = 4'000'000;
/// Several times the largest last-level cache that a core can reach.
constexpr int64_t memory_bytes = int64_t{512} << 20;
/// A core reads fastest from a few places at once.
constexpr int streams = 4;
constexpr int attempts = 7;

class Probe {
 public:
  template <class Emit>
  Probe(const Machine& target, Emit emit) {
    CpuBuilder b(target);
    std::vector<Var> sums;
    sums.reserve(chains);
    for (int i = 0; i < chains; ++i)
      sums.emplace_back(splat(b.number(i, DType::F32), target.lanes()));
    emit(b, sums);
    for (const Var& sum : sums)
      store(b.scratch(DType::F32), load(b.scratch(DType::F32), target.lanes()) + sum);
    const auto object = std::make_shared<const ObjectFile>(
        compile_module(b.finish(), cpu_toolchain(target), "probe"));
    const Code linked = link_objects({&object, 1});
    code_ = Mapping::copy_of(linked.bytes);
    code_.make_executable();
    function_ = reinterpret_cast<KernelFunction>(code_.data() + linked.entry_points[0]);
  }

  /// The least time in which `threads` threads each get through `count` from their own start.
  double seconds(int threads, int64_t count, void* operand) const {
    double best = 1e9;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::jthread> team;
      team.reserve(threads);
      for (int i = 0; i < threads; ++i) {
        team.emplace_back([&, i] {
          std::array<float, 16> scratch{};
          const KernelArgs args{&operand, nullptr, nullptr};
          function_(&args, scratch.data(), i * count, (i + 1) * count);
        });
      }
      team.clear();
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
  }

 private:
  Mapping code_;
  KernelFunction function_;
};

}  // namespace

Peaks measure_cpu_peaks(const Machine& cpu, int threads) {
  const int lanes = cpu.lanes();
  const Probe arithmetic(cpu, [&](KernelBuilder& b, const std::vector<Var>& sums) {
    const Val factor = load(b.scratch(DType::F32), lanes);
    b.for_range(b.begin(), b.end(), 1, [&](const Val&) {
      for (const Var& sum : sums) sum.set(fma(factor, factor, sum));
    });
  });
  constexpr int64_t stream_elements = memory_bytes / streams / sizeof(float);
  const Probe reading(cpu, [&](KernelBuilder& b, const std::vector<Var>& sums) {
    b.for_range(b.begin(), b.end(), 1, [&](const Val& i) {
      for (int s = 0; s < streams; ++s) {
        sums[s].set(sums[s] +
                    load(b.operand(0, DType::F32) + (i * lanes + s * stream_elements), lanes));
      }
    });
  });
  const Mapping memory = Mapping::anonymous(memory_bytes);
  std::memset(memory.data(), 0x3f, memory.size());
  return {
      2.0 * chains * lanes * rounds * threads / arithmetic.seconds(threads, rounds, nullptr),
      memory_bytes / reading.seconds(threads, stream_elements / lanes / threads, memory.data())};
}

}  // namespace tenon
