// The list of back ends.
#include <algorithm>
#include <sstream>

#include "backends/backend.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/ops/ops.h"
#include "backends/cpu/peaks.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/ops/ops.h"
#include "ops/builtin.h"
#include "support/error.h"

namespace tenon {
namespace {

constexpr std::size_t max_targets = 16;

std::unique_ptr<Backend> backend_named(const std::string& name) {
  if (CudaTarget::is_its_name(name)) return std::make_unique<CudaBackend>(CudaTarget::named(name));
  return std::make_unique<CpuBackend>(CpuTarget::named(name));
}

}  // namespace

std::vector<std::unique_ptr<Backend>> backends_for(const std::string& targets) {
  std::vector<std::unique_ptr<Backend>> backends;
  std::set<std::string> names;
  std::istringstream list(targets);
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    auto backend = backend_named(item.substr(0, item.find_last_not_of(' ') + 1));
    if (names.insert(backend->requirements().name).second) backends.push_back(std::move(backend));
  }
  if (backends.empty() || backends.size() > max_targets)
    fail("give from 1 to {} targets", max_targets);
  return backends;
}

const Backend& host_backend() {
  static const std::unique_ptr<Backend> host = backend_named("native");
  return *host;
}

Peaks measure_host_peaks(int threads) {
  return measure_cpu_peaks(CpuTarget::named("native"), threads);
}

const Registry& all_ops() {
  static const Registry registry = [] {
    Registry ops = builtin_ops();
    define_cpu_operators(ops);
    define_cuda_operators(ops);
    return ops;
  }();
  return registry;
}

}  // namespace tenon
