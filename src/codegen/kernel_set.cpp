#include "codegen/kernel_set.h"

#include <algorithm>
#include <mutex>

#include "support/parallel.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

/// The kernels that this process has compiled. It forgets them all when they grow too many.
class ObjectCache {
 public:
  static ObjectCache& instance() {
    static ObjectCache cache;
    return cache;
  }

  SharedObject find(const std::string& symbol) {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(symbol);
    return found == objects_.end() ? nullptr : found->second;
  }

  void add(const SharedObject& object) {
    constexpr std::size_t max_objects = 4096;
    const std::scoped_lock lock(mutex_);
    if (objects_.size() == max_objects) objects_.clear();
    objects_[object->symbol] = object;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, SharedObject> objects_;
};

}  // namespace

std::size_t KernelSet::add(const KernelModule& module, const std::string& kind) {
  const std::string symbol = kind + "_" + fingerprint(module, toolchain_);
  const auto [entry, is_new] = numbers_.emplace(symbol, kernels_.size());
  if (is_new) {
    const SharedObject cached = ObjectCache::instance().find(symbol);
    kernels_.push_back(
        {symbol, cached ? KernelModule() : module, cached, instruction_count(module)});
  }
  return entry->second;
}

Code KernelSet::finish() {
  std::vector<Pending*> missing;
  for (Pending& kernel : kernels_) {
    if (!kernel.object) missing.push_back(&kernel);
  }
  // The largest go first, so that the threads end together.
  std::ranges::stable_sort(missing, std::greater(), &Pending::instructions);
  for_each_in_parallel(missing.size(), /*threads=*/0, [&](std::size_t i) {
    InterruptCheck::poll();
    Pending& kernel = *missing[i];
    kernel.object = std::make_shared<const ObjectFile>(
        compile_module(kernel.module, toolchain_, kernel.symbol));
    kernel.module = {};
    ObjectCache::instance().add(kernel.object);
  });

  std::vector<SharedObject> objects;
  objects.reserve(kernels_.size());
  for (const Pending& kernel : kernels_) objects.push_back(kernel.object);
  return toolchain_.link(objects);
}

}  // namespace tenon
