#include "generation/decoder.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/mapping.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

namespace ports = language_ports;

/// The number that `text` starts with.
std::int64_t number_in(std::string_view text) {
  std::int64_t number = -1;
  std::from_chars(text.begin(), text.end(), number);
  if (number < 0) fail("expected a number in {}", quote(text));
  return number;
}

/// The sizes of every axis but the first.
std::vector<std::int64_t> row_shape(const TensorInfo& info) {
  std::vector<std::int64_t> shape;
  for (std::size_t axis = 1; axis < info.shape.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&info.shape[axis]);
    if (size == nullptr || *size < 1) fail("axis {} of {} has no size", axis, quote(info.name));
    shape.push_back(*size);
  }
  return shape;
}

std::int64_t vocabulary_of(const Model& model) {
  const auto logits = std::ranges::find(model.outputs(), ports::logits, &TensorInfo::name);
  if (logits == model.outputs().end() || logits->shape.size() != 2 || logits->dtype != DType::F32)
    fail("it has no output {} of f32[picks, vocabulary]", quote(ports::logits));
  return row_shape(*logits)[0];
}

std::int64_t context_of(const Model& model) {
  const auto context = model.metadata().find(ports::context);
  if (context == model.metadata().end()) fail("its metadata has no {}", quote(ports::context));
  return number_in(context->second);
}

/// The views are made once, so that a step allocates nothing.
class CompiledDecoder final : public Decoder {
 public:
  explicit CompiledDecoder(const Model& model)
      : session_(model.session()), sizes_{context_of(model), vocabulary_of(model)} {
    for (const TensorInfo& input : model.inputs()) {
      if (input.name.starts_with(ports::pool_prefix)) add_pool(input);
    }
    if (pools_.empty()) fail("no input's name starts with {}", quote(ports::pool_prefix));
  }

  const DecoderSizes& sizes() const override { return sizes_; }

  void make_pools(std::int64_t pages) override {
    for (Pool& pool : pools_) {
      pool.view->shape[0] = pages;
      pool.memory = Mapping::reserved(byte_count(pool.view->dtype, pool.view->shape));
      pool.view->data = pool.memory.data();
    }
  }

  std::span<float> run(const Batch& batch) override {
    point(tokens_, batch.tokens, {std::ssize(batch.tokens)});
    point(sequences_, batch.sequences, {std::ssize(batch.sequences)});
    point(positions_, batch.positions, {std::ssize(batch.positions)});
    point(wanted_, batch.wanted, {std::ssize(batch.wanted)});
    for (std::size_t group = 0; group < tables_.size(); ++group)
      point(*tables_[group], batch.tables[group], {batch.lines, batch.columns});

    logits_.shape = {std::ssize(batch.wanted), sizes_.vocabulary};
    const std::int64_t count = std::ssize(batch.wanted) * sizes_.vocabulary;
    if (logit_memory_.size() < count) logit_memory_ = Tensor(DType::F32, logits_.shape);
    logits_.data = logit_memory_.data();
    session_.run_into(inputs_, out_);
    return logit_memory_.values<float>().first(count);
  }

 private:
  struct Pool {
    TensorView* view;
    Mapping memory;
  };

  static TensorView& add_view(Views& views, const std::string& name, DType dtype, bool writable) {
    return std::get<TensorView>(views[name] = TensorView{.dtype = dtype, .writable = writable});
  }
  TensorView& add_list(const std::string& name) {
    return add_view(inputs_, name, DType::I64, false);
  }
  static void point(TensorView& view, const std::vector<std::int64_t>& values,
                    std::initializer_list<std::int64_t> shape) {
    view.data = const_cast<std::int64_t*>(values.data());
    view.shape = shape;
  }

  void add_pool(const TensorInfo& input) {
    const std::int64_t window =
        number_in(std::string_view(input.name).substr(std::string_view(ports::pool_prefix).size()));
    auto group = std::ranges::find(sizes_.groups, window, &LayerGroup::window);
    if (group == sizes_.groups.end()) {
      group = sizes_.groups.insert(group, {window});
      tables_.push_back(&add_list(fmt::format("{}{}", ports::table_prefix, window)));
    }
    TensorView& view = add_view(inputs_, input.name, input.dtype, true);
    view.shape = row_shape(input);
    group->page_bytes += byte_count(view.dtype, view.shape);
    view.shape.insert(view.shape.begin(), 0);
    pools_.push_back({&view});
  }

  Session session_;
  DecoderSizes sizes_;
  Views inputs_;
  Views out_;
  TensorView& tokens_ = add_list(ports::tokens);
  TensorView& sequences_ = add_list(ports::sequences);
  TensorView& positions_ = add_list(ports::positions);
  TensorView& wanted_ = add_list(ports::wanted);
  TensorView& logits_ = add_view(out_, ports::logits, DType::F32, true);
  std::vector<TensorView*> tables_;
  std::vector<Pool> pools_;
  Tensor logit_memory_{DType::F32, {1}};
};

}  // namespace

std::unique_ptr<Decoder> compiled_decoder(const Model& model) {
  if (!model.location().is_host()) fail("generation needs a model that runs on the CPU");
  return in_context("not a language model",
                    [&] { return std::make_unique<CompiledDecoder>(model); });
}

}  // namespace tenon
