#include "frontends/language/weights.h"

#include <algorithm>

#include "frontends/language/settings.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::language {
namespace {

/// Other bytes of the file that `whole` lies in.
Tensor beside(const Tensor& whole, Ints shape, const std::byte* data) {
  return {whole.dtype(), std::move(shape), data, std::make_shared<const Tensor>(whole)};
}

Ints with_rows(Ints shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

bool lies_before(const Weight& a, const Weight& b) {
  return std::pair(a.data.data(), a.data.bytes()) < std::pair(b.data.data(), b.data.bytes());
}

const std::byte* end_of(const Weight& weight) { return weight.data.data() + weight.data.bytes(); }

std::string shape_text(const Ints& shape) {
  return "[" + join(shape, ",", [](int64_t size) { return std::to_string(size); }) + "]";
}

}  // namespace

Weight Weight::rows(int64_t start, int64_t count) const {
  ensure(start + count <= shape[0], "rows past the end of a weight");
  const std::byte* first = data.data() + start * (data.bytes() / shape[0]);
  return {fmt::format("{}[{}:{}]", name, start, start + count),
          beside(data, with_rows(data.shape(), count), first), with_rows(shape, count), block_type};
}

Weight Weight::item(int64_t position) const {
  return {fmt::format("{}[{}]", name, position),
          beside(data, part(data.shape(), 1), rows(position, 1).data.data()), part(shape, 1),
          block_type};
}

bool Weight::is_stored_like(const Weight& other) const {
  return data.dtype() == other.data.dtype() && block_type == other.block_type;
}

Weight joined(const std::vector<Weight>& parts) {
  const Weight& first = parts.at(0);
  int64_t rows = 0;
  for (const Weight& each : parts) rows += each.shape[0];
  const Ints stored = with_rows(first.data.shape(), rows);
  const auto has_gap = [](const Weight& a, const Weight& b) { return end_of(a) != b.data.data(); };
  Tensor data = beside(first.data, stored, first.data.data());
  if (std::ranges::adjacent_find(parts, has_gap) != parts.end()) {
    data = Tensor(first.data.dtype(), stored);
    std::byte* next = data.data();
    for (const Weight& each : parts) next = std::ranges::copy(bytes_in(each.data), next).out;
  }
  return {join(parts, "+", [](const Weight& each) { return each.name; }), data,
          with_rows(first.shape, rows), first.block_type};
}

void Weights::add(std::vector<Weight> weights) {
  std::ranges::sort(weights, lies_before);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Weight& weight = weights[i];
    if (i > 0 && end_of(weights[i - 1]) > weight.data.data())
      fail("the tensors {} and {} overlap", quote(weights[i - 1].name), quote(weight.name));
    if (!all_.emplace(weight.name, weight).second)
      fail("two tensors are named {}", quote(weight.name));
  }
}

const Weight* Weights::find(const std::string& name) const {
  const auto entry = all_.find(name);
  return entry == all_.end() ? nullptr : &entry->second;
}

Weight Weights::take(const std::string& name, const Ints& shape) {
  const Weight* weight = find(name);
  if (weight == nullptr) fail("the tensor {} is missing", quote(name));
  if (weight->shape != shape) {
    fail("the tensor {} has the shape {}, and the settings ask for {}", quote(name),
         shape_text(weight->shape), shape_text(shape));
  }
  const DType dtype = weight->data.dtype();
  if (!weight->block_type.empty() && shape.size() == 1)
    fail("the tensor {} is no matrix, and cannot be {}", quote(name), weight->block_type);
  if (weight->block_type.empty() && dtype != DType::F32 && !half_floats.contains(dtype))
    fail("the tensor {} holds {}, and must hold f32, f16 or bf16", quote(name), name_of(dtype));
  taken_.insert(name);
  return *weight;
}

void Weights::refuse_leftovers(std::initializer_list<std::string_view> unused) const {
  for (const auto& entry : all_) {
    const std::string& name = entry.first;
    if (!taken_.contains(name) &&
        std::ranges::none_of(unused, [&](auto pattern) { return fits(name, pattern); })) {
      fail("the architecture has no use for the tensor {}", quote(name));
    }
  }
}

Linear Linear::take(Weights& weights, const std::string& name, int64_t outputs, int64_t inputs,
                    bool has_bias) {
  Linear linear{weights.take(name + ".weight", {outputs, inputs})};
  if (has_bias) linear.bias = weights.take(name + ".bias", {outputs});
  return linear;
}

Linear Linear::rows(int64_t start, int64_t count) const {
  return {weight.rows(start, count), bias ? bias->rows(start, count) : bias};
}

}  // namespace tenon::language
