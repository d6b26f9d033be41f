// The public face of a model.
#include <algorithm>

#include "runtime/executor.h"
#include "runtime/memory_needed.h"
#include "runtime/variant_supply.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon {
namespace {

/// Lends one of the model's idle executors, or a new one, for the length of a run.
class Loan {
 public:
  explicit Loan(const LoadedModel& model) : model_(model) {
    for (std::atomic<Executor*>& slot : model.idle) {
      if (slot.load(std::memory_order_relaxed) != nullptr) executor_.reset(slot.exchange(nullptr));
      if (executor_) return;
    }
    executor_ = std::make_unique<Executor>(model);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    for (std::atomic<Executor*>& slot : model_.idle) {
      Executor* empty = nullptr;
      if (!slot.compare_exchange_strong(empty, executor_.get())) continue;
      std::ignore = executor_.release();
      return;
    }
  }

  Executor* operator->() const { return executor_.get(); }

 private:
  const LoadedModel& model_;
  std::unique_ptr<Executor> executor_;
};

/// Calls `work` on the newest file, and again on a newer one whenever it lacks a variant.
template <class Work>
auto with_variants(const LoadedModel& first, VariantSupply* supply, const Work& work) {
  if (supply == nullptr) return work(first);
  for (VariantSupply::File file = supply->newest();;) {
    try {
      return work(*file);
    } catch (const MissingVariant& missing) {
      file = supply->after(*file, missing);
    }
  }
}

Model runnable(ModelImage image, Checksums checksums, int threads,
               const std::vector<std::string>& plugins) {
  auto loaded = std::make_shared<const LoadedModel>(std::move(image), checksums, threads, plugins);
  if (!loaded->incompatibility.empty()) throw Error(loaded->incompatibility);
  return Model(std::move(loaded));
}

}  // namespace

const Tensor& Output::tensor() const {
  if (!std::holds_alternative<Tensor>(value)) fail("output {} holds no tensor", quote(name));
  return std::get<Tensor>(value);
}

const std::vector<Tensor>& Output::sequence() const {
  const auto* items = std::get_if<std::vector<Tensor>>(&value);
  if (items == nullptr) fail("output {} holds no sequence", quote(name));
  return *items;
}

const Output& Outputs::named(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &Output::name);
  if (found == end()) fail("there is no output {}", quote(name));
  return *found;
}

const std::vector<std::string>& Model::graphs() const { return loaded_->graph_names; }

Model Model::graph(std::string_view name) const {
  Model view = *this;
  view.graph_ = loaded_->graph_named(name);
  return view;
}

const std::vector<TensorInfo>& Model::inputs() const { return loaded_->graph(graph_).inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return loaded_->graph(graph_).outputs; }
const std::vector<TensorInfo>& Model::states() const { return loaded_->all_states; }
const std::map<std::string, std::string>& Model::metadata() const {
  return loaded_->graph(graph_).metadata;
}
const std::string& Model::report() const { return loaded_->graph(graph_).program->report; }
int Model::threads() const { return loaded_->file->threads; }
Location Model::location() const { return loaded_->location; }

std::optional<TensorInfo> Model::find_input(std::string_view name) const {
  return loaded_->graph(graph_).find_input(name);
}

Outputs Model::run(const Views& inputs, const Views& out, std::uintptr_t stream) const {
  return run(inputs, out, RunOptions(), stream);
}

Outputs Model::run(const Views& inputs, const Views& out, const RunOptions& options,
                   std::uintptr_t stream) const {
  const std::size_t graph = options.graph ? loaded_->graph_named(*options.graph) : graph_;
  if (!loaded_->graph(graph).states.empty())
    refuse_run("a model with state runs only through a session");
  return with_variants(*loaded_, supply_.get(), [&](const LoadedModel& file) {
    const Loan executor(file.graph(graph));
    executor->set_stream(stream);
    return executor->run({inputs, out, options});
  });
}

MemoryNeeded Model::memory_needed(const InputShapes& shapes) const {
  return with_variants(*loaded_, supply_.get(), [&](const LoadedModel& file) {
    return memory_needed_by(file, graph_, shapes);
  });
}

Session Model::session(const SessionOptions& options) const {
  if (options.memory_limit.value_or(0) < 0) fail("the memory limit cannot be negative");
  return {loaded_, graph_, supply_, options};
}

void Model::refuse_run(const std::string& reason) const { refuse_run_of(*loaded_, reason); }

std::span<const std::byte> Model::bytes() const {
  const ModelImage& image = (supply_ ? supply_->keep_newest() : *loaded_).keep_current_image();
  image.begin_reading();
  return image.mapping().bytes();
}

void Model::save(const std::string& path) const {
  const VariantSupply::File newest = supply_ ? supply_->newest() : loaded_;
  const std::shared_ptr<const ModelImage> current = newest->current_image();
  const ModelImage& image = *current;
  const FileVersion version = image.begin_reading();
  const std::span<const std::byte> file = image.mapping().bytes();
  in_context(path, [&] { replace_file(path, {&file, 1}, [&] { image.end_reading(version); }); });
}

Model load(const std::string& path, int threads, const std::vector<std::string>& plugins) {
  return in_context(path, [&] {
    return runnable(ModelImage::of_file(path), Checksums::VerifyForOneRank, threads, plugins);
  });
}

Model load(std::span<const std::byte> bytes, int threads, const std::vector<std::string>& plugins) {
  return runnable(ModelImage(Mapping::copy_of(bytes)), Checksums::Verify, threads, plugins);
}

}  // namespace tenon
