#include "frontends/language/decoder_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "frontends/language/layers.h"
#include "support/language_ports.h"

namespace tenon::language {
namespace {

namespace ports = language_ports;
using Value = Graph::Value;

class DecoderBuilder {
 public:
  DecoderBuilder(Graph& graph, const Decoder& decoder, DType cache)
      : graph_(graph),
        decoder_(decoder),
        settings_(decoder.settings),
        cache_(cache),
        tokens_(graph.input(ports::tokens, DType::I64, {"rows"})),
        sequences_(graph.input(ports::sequences, DType::I64, {"rows"})),
        positions_(graph.input(ports::positions, DType::I64, {"rows"})),
        wanted_(graph.input(ports::wanted, DType::I64, {"picks"})) {}

  std::map<std::string, std::string> build() {
    const Value embedding = value_of(graph_, decoder_.embedding);
    Value x = look_up(embedding, tokens_);
    if (settings_.embedding_scale != 1) x = x * settings_.embedding_scale;
    for (std::size_t i = 0; i < decoder_.layers.size(); ++i) x = layer(i, x);
    Value logits = multiply(norm(x, decoder_.final_norm),
                            decoder_.head ? value_of(graph_, *decoder_.head) : embedding);
    if (const double cap = settings_.logit_cap; cap > 0)
      logits = graph_.op("Tanh", {logits / cap}) * cap;
    graph_.output(ports::logits, logits);
    std::map<std::string, std::string> aliases;
    for (const auto& [name, pool] : updated_pools_) {
      graph_.output("updated." + name, pool);
      aliases["updated." + name] = name;
    }
    return aliases;
  }

 private:
  /// The cosines and sines of each row, as [rows, 1, pairs].
  struct Angles {
    Rotary rotary;
    Value cos;
    Value sin;
  };

  Value layer(std::size_t number, Value x) {
    const DecoderLayer& layer = decoder_.layers[number];
    Value attended = attention(number, norm(x, layer.attention_norm));
    // From here on, no row is read by another.
    if (number + 1 == decoder_.layers.size()) {
      attended = look_up(attended, wanted_);
      x = look_up(x, wanted_);
    }
    x = x + norm(apply_layer(layer.output, attended), layer.attention_result_norm);
    const Value input = norm(x, layer.mlp_norm);
    const Value result =
        layer.router ? mixture(*layer.router, layer.mlps, input) : mlp(layer.mlps[0], input);
    return x + norm(result, layer.mlp_result_norm);
  }

  Value norm(const Value& x, const std::optional<Weight>& weight) {
    if (!weight) return x;
    Value scale = value_of(graph_, *weight);
    if (settings_.norm_offset != 0) scale = scale + settings_.norm_offset;
    return graph_.op("RMSNormalization", {x, scale}, {{"epsilon", settings_.epsilon}});
  }

  Value attention(std::size_t number, const Value& x) {
    const DecoderLayer& layer = decoder_.layers[number];
    const DecoderSettings::Layer& own = settings_.layers[number];
    const int64_t size = settings_.head_size;
    const Graph::Values all = apply_all({layer.queries, layer.keys, layer.values}, x);
    const auto turned = [&](const Value& flat, int64_t heads, const std::optional<Weight>& scale) {
      const Value apart = norm(reshaped(flat, {0, heads, 1, size}), scale);
      return reshaped(rotate(apart, own.rotary), {0, heads, size});
    };
    Graph::Operands operands{turned(all[0], settings_.heads, layer.query_norm),
                             turned(all[1], settings_.key_heads, layer.key_norm),
                             reshaped(all[2], {0, settings_.key_heads, size}),
                             sequences_,
                             positions_,
                             table(own.window)};
    const std::vector<std::string> pools = add_pools(number, operands);
    const double divisor =
        settings_.score_divisor > 0 ? settings_.score_divisor : static_cast<double>(size);
    const Graph::Values results = graph_.op("ai.tenon.PagedAttention", operands,
                                            {{"scale", 1 / std::sqrt(divisor)},
                                             {"softcap", settings_.score_cap},
                                             {"window", own.window}},
                                            1 + pools.size());
    for (std::size_t i = 0; i < pools.size(); ++i)
      updated_pools_.emplace_back(pools[i], results[i + 1]);
    return reshaped(results[0], {0, settings_.heads * size});
  }

  /// Returns their names.
  std::vector<std::string> add_pools(std::size_t number, Graph::Operands& operands) {
    const int64_t window = settings_.layers[number].window;
    std::vector<std::string> names;
    const auto add = [&](std::string_view kind, DType dtype, const Graph::Dimensions& head) {
      names.push_back(fmt::format("{}{}.{}.{}", ports::pool_prefix, window, number, kind));
      const Graph::Dimensions outer{fmt::format("pages_{}", window), settings_.key_heads};
      operands.emplace_back(graph_.input(names.back(), dtype, concatenated(outer, head)));
    };
    add("keys", cache_, {settings_.head_size, ports::page_tokens});
    add("values", cache_, {ports::page_tokens, settings_.head_size});
    if (cache_ == DType::I8) {
      add("key_scales", DType::F32, {ports::page_tokens});
      add("value_scales", DType::F32, {ports::page_tokens});
    }
    return names;
  }

  Value table(int64_t window) {
    if (!tables_.contains(window)) {
      tables_.emplace(
          window,
          graph_.input(fmt::format("{}{}", ports::table_prefix, window), DType::I64,
                       {fmt::format("lines_{}", window), fmt::format("columns_{}", window)}));
    }
    return tables_.at(window);
  }

  Angles angles_for(const Rotary& rotary) {
    const auto known = std::ranges::find(angles_, rotary, &Angles::rotary);
    if (known != angles_.end()) return *known;
    const std::vector<float>& list = rotary.frequencies;
    const Value angles =
        reshaped(graph_.op("Cast", {positions_}, {{"to", DType::F32}}), {0, 1, 1}) *
        graph_.constant(TensorView::of(list.data(), {std::ssize(list)}));
    const auto wave = [&](const char* op) {
      const Value y = graph_.op(op, {angles});
      return rotary.amplitude == 1 ? y : y * rotary.amplitude;
    };
    angles_.push_back({rotary, wave("Cos"), wave("Sin")});
    return angles_.back();
  }

  Value rotate(const Value& x, const Rotary& rotary) {
    const Angles angles = angles_for(rotary);
    return graph_.op("RotaryEmbedding", {x, angles.cos, angles.sin},
                     {{"interleaved", int64_t{settings_.has_interleaved_pairs ? 1 : 0}},
                      {"rotary_embedding_dim", 2 * std::ssize(rotary.frequencies)}});
  }

  Value mlp(const GatedMlp& mlp, const Value& x) const {
    const Value gate = activate(settings_.activation, apply_layer(mlp.gate, x));
    return apply_layer(mlp.down, gate * apply_layer(mlp.up, x));
  }

  Value mixture(const Linear& router, const std::vector<GatedMlp>& experts, const Value& x) {
    static constexpr std::array activations{"Silu", "Gelu", "GeluTanh"};
    Graph::Operands operands{x, apply_layer(router, x)};
    for (const GatedMlp& expert : experts) {
      for (const Linear* layer : {&expert.gate, &expert.up, &expert.down})
        operands.emplace_back(value_of(graph_, layer->weight));
    }
    return graph_.op("ai.tenon.GatedExperts", operands,
                     {{"k", settings_.chosen_experts},
                      {"normalize_routing_weights", int64_t{settings_.normalises_shares ? 1 : 0}},
                      {"activation", activations.at(static_cast<int>(settings_.activation))}});
  }

  Graph& graph_;
  const Decoder& decoder_;
  const DecoderSettings& settings_;
  DType cache_;
  Value tokens_;
  Value sequences_;
  Value positions_;
  Value wanted_;
  std::map<int64_t, Value> tables_;  // by window
  std::vector<Angles> angles_;
  std::vector<std::pair<std::string, Value>> updated_pools_;
};

}  // namespace

std::map<std::string, std::string> build_decoder(Graph& graph, const Decoder& decoder,
                                                 DType cache) {
  return DecoderBuilder(graph, decoder, cache).build();
}

}  // namespace tenon::language
