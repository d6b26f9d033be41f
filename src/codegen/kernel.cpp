#include "codegen/kernel.h"

#include <algorithm>
#include <mutex>

#include "codegen/object_code.h"
#include "codegen/step.h"
#include "support/error.h"
#include "support/parallel.h"
#include "tenon/interrupt.h"

namespace tenon {
namespace {

using SharedObject = std::shared_ptr<const ObjectFile>;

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

void emit(Step& step) {
  static const std::map<std::string, void (*)(Step&)> families = {
      {"matmul", emit_matmul},
      {"conv", emit_conv},
      {"winograd", emit_winograd},
      {"attention", emit_attention},
  };
  const Node* anchor = step.anchor();
  if (anchor == nullptr) return emit_loop_nest(step);
  const auto family = families.find(anchor->op().family);
  if (family == families.end()) fail("{} has no kernel until it is packed", anchor->label());
  // A vector multiply-add is two operations in each lane, and two of them start in a cycle.
  constexpr int64_t flops_per_unit_of_work = 4;
  step.call.kind = family->first;
  step.call.flops = anchor->op().flops(*anchor);
  step.call.work = floor_div(step.call.flops, flops_per_unit_of_work);
  family->second(step);
}

}  // namespace

struct CodeGenerator::Pending {
  std::string symbol;
  KernelModule module;
  SharedObject object;
};

CodeGenerator::CodeGenerator(CpuTarget target) : target_(std::move(target)) {}
CodeGenerator::~CodeGenerator() = default;

KernelCall CodeGenerator::add(const Node& node, std::vector<Layout> layouts) {
  InterruptCheck::poll();
  KernelCall call;
  KernelBuilder builder(target_);
  Step step(node, std::move(layouts), builder, call);
  emit(step);
  call.sizes = builder.size_arguments();

  const KernelModule module = builder.finish();
  const std::string symbol = fingerprint(module, target_);
  const auto [entry, is_new] = numbers_.emplace(symbol, kernels_.size());
  if (is_new) {
    const SharedObject cached = ObjectCache::instance().find(symbol);
    kernels_.push_back({symbol, cached ? KernelModule() : module, cached});
  }
  call.kernel = entry->second;
  return call;
}

Code CodeGenerator::finish() {
  std::vector<Pending*> missing;
  for (Pending& kernel : kernels_) {
    if (!kernel.object) missing.push_back(&kernel);
  }
  for_each_in_parallel(missing.size(), /*threads=*/0, [&](std::size_t i) {
    InterruptCheck::poll();
    Pending& kernel = *missing[i];
    kernel.object =
        std::make_shared<const ObjectFile>(compile_module(kernel.module, target_, kernel.symbol));
    kernel.module = {};
    ObjectCache::instance().add(kernel.object);
  });

  std::vector<SharedObject> objects;
  objects.reserve(kernels_.size());
  for (const Pending& kernel : kernels_) objects.push_back(kernel.object);
  return link_objects(objects);
}

}  // namespace tenon
