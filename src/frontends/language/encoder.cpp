#include "frontends/language/encoder.h"

#include <nlohmann/json.hpp>

#include "frontends/language/config.h"
#include "frontends/language/layers.h"
#include "support/error.h"

namespace tenon::language {
namespace {

using Value = Graph::Value;

class EncoderBuilder {
 public:
  EncoderBuilder(Graph& graph, Settings& config, Weights& weights)
      : graph_(graph),
        weights_(weights),
        prefix_(weights.has("bert.embeddings.word_embeddings.weight") ? "bert." : ""),
        vocabulary_(config.size("vocab_size")),
        token_types_(config.size("type_vocab_size", 2)),
        context_(config.size("max_position_embeddings", 512)),
        hidden_(config.size("hidden_size")),
        inner_(config.size("intermediate_size")),
        heads_(config.size("num_attention_heads")),
        layers_(config.integer("num_hidden_layers", layer_counts)),
        epsilon_(config.positive("layer_norm_eps", 1e-12)),
        activation_(gate_function_named(config.text("hidden_act", "gelu"))) {}

  int64_t context() const { return context_; }

  void build() {
    const Value ids = graph_.input("input_ids", DType::I64, {"batch", "length"});
    const Value mask = graph_.input("attention_mask", DType::I64, {"batch", "length"});
    const Value is_seen = graph_.op("Unsqueeze", {mask != 0, {1, 2}});
    Value x = embed(ids);
    for (int64_t i = 0; i < layers_; ++i)
      x = layer(fmt::format("encoder.layer.{}.", i), x, is_seen);
    graph_.output("last_hidden_state", x);
  }

 private:
  Value weight(const std::string& name, const Ints& shape) {
    return value_of(graph_, weights_.take(prefix_ + name, shape));
  }

  Value linear(const std::string& name, const Value& x, int64_t outputs) {
    const int64_t inputs = std::get<int64_t>(x.shape().back());
    return apply_layer(Linear::take(weights_, prefix_ + name, outputs, inputs, true), x);
  }

  Value norm(const std::string& owner, const Value& x) {
    const std::string name = owner + ".LayerNorm.";
    const bool is_old = weights_.has(prefix_ + name + "gamma");
    return graph_.op("LayerNormalization",
                     {x, weight(name + (is_old ? "gamma" : "weight"), {hidden_}),
                      weight(name + (is_old ? "beta" : "bias"), {hidden_})},
                     {{"epsilon", epsilon_}});
  }

  Value embed(const Value& ids) {
    const auto rows = [&](const char* table, int64_t count, const Graph::Operand& numbers) {
      const std::string name = fmt::format("embeddings.{}_embeddings.weight", table);
      return look_up(weight(name, {count, hidden_}), numbers);
    };
    const Value length = look_up(graph_.op("Shape", {ids}), 1);
    const Value words = rows("word", vocabulary_, ids);
    const Value typed = words + rows("token_type", token_types_, 0);
    return norm("embeddings",
                typed + rows("position", context_, graph_.op("Range", {0, length, 1})));
  }

  Value layer(const std::string& name, Value x, const Value& is_seen) {
    const auto projection = [&](const char* kind) {
      return linear(name + "attention.self." + kind, x, hidden_);
    };
    const Value attended = graph_.op(
        "Attention", {projection("query"), projection("key"), projection("value"), is_seen},
        {{"q_num_heads", heads_}, {"kv_num_heads", heads_}});
    x = norm(name + "attention.output",
             linear(name + "attention.output.dense", attended, hidden_) + x);
    const Value inner = activate(activation_, linear(name + "intermediate.dense", x, inner_));
    return norm(name + "output", linear(name + "output.dense", inner, hidden_) + x);
  }

  Graph& graph_;
  Weights& weights_;
  std::string prefix_;
  int64_t vocabulary_;
  int64_t token_types_;
  int64_t context_;
  int64_t hidden_;
  int64_t inner_;
  int64_t heads_;
  int64_t layers_;
  double epsilon_;
  GateFunction activation_;
};

}  // namespace

int64_t build_encoder(Graph& graph, Settings config, Weights& weights) {
  check_classes(config, {"BertModel", "BertForMaskedLM", "BertForPreTraining"});
  EncoderBuilder builder(graph, config, weights);
  config.expect("position_embedding_type", "absolute");
  config.expect("is_decoder", false);
  ignore_common_settings(config);
  config.ignore({"model_type", "tie_word_embeddings", "directionality", "pooler_*"});
  config.refuse_leftovers();
  builder.build();
  // What follows the last hidden state, for pre-training.
  weights.refuse_leftovers({"pooler.*", "bert.pooler.*", "cls.*", "*embeddings.position_ids"});
  return builder.context();
}

}  // namespace tenon::language
