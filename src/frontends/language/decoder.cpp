#include "frontends/language/decoder.h"

#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::language {
namespace {

class LayerReader {
 public:
  LayerReader(const DecoderSettings& settings, const DecoderNames& names, Weights& weights,
              std::size_t number)
      : settings_(settings),
        own_(settings.layers[number]),
        names_(names),
        weights_(weights),
        prefix_(fmt::format("{}.{}.", names.layer, number)) {}

  DecoderLayer read() const {
    DecoderLayer layer;
    layer.attention_norm = norm(names_.attention_norm, settings_.hidden);
    read_projections(layer);
    layer.output = linear(names_.output, settings_.hidden, settings_.heads * settings_.head_size,
                          settings_.has_output_bias);
    if (settings_.has_head_norms) {
      layer.query_norm = norm(names_.query_norm, settings_.head_size);
      layer.key_norm = norm(names_.key_norm, settings_.head_size);
    }
    if (settings_.has_result_norms) {
      layer.attention_result_norm = norm(names_.attention_result_norm, settings_.hidden);
      layer.mlp_result_norm = norm(names_.mlp_result_norm, settings_.hidden);
    }
    layer.mlp_norm = norm(names_.mlp_norm, settings_.hidden);
    if (own_.experts == 0) {
      layer.mlps.push_back(mlp());
      return layer;
    }
    if (settings_.chosen_experts > own_.experts)
      fail("a token cannot choose {} of {} experts", settings_.chosen_experts, own_.experts);
    layer.router = linear(names_.router, own_.experts, settings_.hidden, false);
    for (int64_t i = 0; i < own_.experts; ++i) layer.mlps.push_back(expert(i));
    return layer;
  }

 private:
  bool has(const std::string& name) const { return weights_.has(prefix_ + name + ".weight"); }

  Weight norm(const std::string& name, int64_t size) const {
    return weights_.take(prefix_ + name + ".weight", {size});
  }

  Linear linear(const std::string& name, int64_t outputs, int64_t inputs, bool has_bias) const {
    return Linear::take(weights_, prefix_ + name, outputs, inputs, has_bias);
  }

  void read_projections(DecoderLayer& layer) const {
    const int64_t queries = settings_.heads * settings_.head_size;
    const int64_t keys = settings_.key_heads * settings_.head_size;
    const auto projection = [&](const std::string& name, int64_t start, int64_t count) {
      const bool has_bias = settings_.has_projection_biases;
      if (!has(names_.projections)) return linear(name, count, settings_.hidden, has_bias);
      return linear(names_.projections, queries + 2 * keys, settings_.hidden, has_bias)
          .rows(start, count);
    };
    layer.queries = projection(names_.queries, 0, queries);
    layer.keys = projection(names_.keys, queries, keys);
    layer.values = projection(names_.values, queries + keys, keys);
  }

  GatedMlp mlp() const {
    const int64_t inner = own_.inner;
    const bool has_bias = settings_.has_mlp_biases;
    const auto half = [&](const std::string& name, int64_t start) {
      if (has(names_.gate) || !has(names_.gate_and_up))
        return linear(name, inner, settings_.hidden, has_bias);
      return linear(names_.gate_and_up, 2 * inner, settings_.hidden, has_bias).rows(start, inner);
    };
    return {half(names_.gate, 0), half(names_.up, inner),
            linear(names_.down, settings_.hidden, inner, has_bias)};
  }

  std::string expert_name(const std::string& pattern, int64_t expert) const {
    return prefix_ + fmt::format(fmt::runtime(pattern), expert);
  }

  GatedMlp expert(int64_t number) const {
    const DecoderNames::Experts* names = &names_.experts.at(0);
    for (const DecoderNames::Experts& spelling : names_.experts) {
      if (weights_.has(expert_name(spelling.down, 0))) names = &spelling;
    }
    const auto matrix = [&](const std::string& pattern, int64_t outputs, int64_t inputs) {
      const std::string name = expert_name(pattern, number);
      if (name != prefix_ + pattern) return Linear{weights_.take(name, {outputs, inputs})};
      return Linear{weights_.take(name, {own_.experts, outputs, inputs}).item(number)};
    };
    const int64_t inner = own_.inner;
    const auto half = [&](const std::string& pattern, int64_t start) {
      if (names->gate != names->up) return matrix(pattern, inner, settings_.hidden);
      return matrix(pattern, 2 * inner, settings_.hidden).rows(start, inner);
    };
    return {half(names->gate, 0), half(names->up, inner),
            matrix(names->down, settings_.hidden, inner)};
  }

  const DecoderSettings& settings_;
  const DecoderSettings::Layer& own_;
  const DecoderNames& names_;
  Weights& weights_;
  std::string prefix_;
};

}  // namespace

GateFunction gate_function_named(const std::string& name) {
  if (name == "silu" || name == "swish") return GateFunction::Silu;
  if (name == "gelu") return GateFunction::Gelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return GateFunction::GeluTanh;
  fail("the activation {} is not supported", quote(name));
}

Decoder::Decoder(DecoderSettings given, const DecoderNames& names, Weights& weights)
    : settings(std::move(given)) {
  if (settings.heads % settings.key_heads != 0)
    fail("{} heads of queries cannot share {} of keys", settings.heads, settings.key_heads);
  const Ints table{settings.vocabulary, settings.hidden};
  embedding = weights.take(names.embedding + ".weight", table);
  for (std::size_t i = 0; i < settings.layers.size(); ++i) {
    layers.push_back(LayerReader(settings, names, weights, i).read());
    // A window that no sequence can fill needs no group of its own.
    if (settings.layers[i].window >= settings.context) settings.layers[i].window = 0;
  }
  final_norm = weights.take(names.final_norm + ".weight", {settings.hidden});
  if (settings.may_be_tied && !weights.has(names.head + ".weight")) return;
  // Some files hold a tied matrix twice.
  head = weights.take(names.head + ".weight", table);
  if (head->is_stored_like(embedding) && identical(head->data, embedding.data)) head.reset();
}

}  // namespace tenon::language
