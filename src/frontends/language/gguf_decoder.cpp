#include "frontends/language/gguf_decoder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::language {
namespace {

constexpr double usual_base = 10'000;

/// What a file does not say, and the name of its architecture implies.
struct Architecture {
  std::string_view name;
  /// The converter reorders the rows of the queries and the keys.
  bool has_interleaved_pairs = false;
  bool has_head_norms = false;
  /// The converter has added the 1 to its norms.
  bool is_gemma = false;
  bool has_result_norms = false;
  /// The last layer of each period has no window. 0 if all have it.
  int64_t window_period = 0;
  /// Whether the layers with a window have a plain rotary embedding of their own.
  bool has_local_rotary = false;
  /// The model of this depth, Gemma 27B, scales its scores by hidden / heads.
  int64_t depth_with_other_scale = 0;
};

constexpr auto architectures = std::to_array<Architecture>({
    {.name = "llama", .has_interleaved_pairs = true},
    {.name = "qwen2"},
    {.name = "qwen3", .has_head_norms = true},
    {.name = "qwen3moe", .has_head_norms = true},
    {.name = "phi3"},
    {.name = "gemma", .is_gemma = true},
    {.name = "gemma2",
     .is_gemma = true,
     .has_result_norms = true,
     .window_period = 2,
     .depth_with_other_scale = 46},
    {.name = "gemma3",
     .has_head_norms = true,
     .is_gemma = true,
     .has_result_norms = true,
     .window_period = 6,
     .has_local_rotary = true,
     .depth_with_other_scale = 62},
});

const Architecture& architecture_named(const std::string& name) {
  const auto* found = std::ranges::find(architectures, name, &Architecture::name);
  if (found == architectures.end()) {
    fail("the architecture {} is not supported; these are: {}", quote(name),
         join(architectures, ", ", [](const Architecture& each) { return each.name; }));
  }
  return *found;
}

/// The keys under `name`. Those under other names describe the tokenizer, or where the file is
/// from.
Settings section(const Json& metadata, std::string_view name) {
  const std::string prefix = std::string(name) + ".";
  Json own = Json::object();
  for (const auto& [key, value] : metadata.items()) {
    if (key.starts_with(prefix)) own[key.substr(prefix.size())] = value;
  }
  return Settings(std::move(own), prefix);
}

DecoderNames tensor_names() {
  return {
      .embedding = "token_embd",
      .final_norm = "output_norm",
      .head = "output",
      .layer = "blk",
      .attention_norm = "attn_norm",
      .queries = "attn_q",
      .keys = "attn_k",
      .values = "attn_v",
      .projections = "attn_qkv",
      .query_norm = "attn_q_norm",
      .key_norm = "attn_k_norm",
      .output = "attn_output",
      .attention_result_norm = "post_attention_norm",
      .mlp_norm = "ffn_norm",
      .mlp_result_norm = "post_ffw_norm",
      .gate = "ffn_gate",
      .up = "ffn_up",
      .gate_and_up = "ffn_up",
      .down = "ffn_down",
      .router = "ffn_gate_inp",
      .experts = {{"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
                  {"ffn_gate.{}.weight", "ffn_up.{}.weight", "ffn_down.{}.weight"}},
  };
}

DecoderSettings read_sizes(Settings& file, const Weights& weights) {
  DecoderSettings decoder;
  const Weight* embedding = weights.find("token_embd.weight");
  decoder.vocabulary = file.size("vocab_size", embedding != nullptr ? embedding->shape[0] : 1);
  if (decoder.vocabulary == 0) fail("the vocabulary is empty");
  decoder.context = file.size("context_length");
  decoder.hidden = file.size("embedding_length");
  decoder.heads = file.size("attention.head_count");
  decoder.key_heads = file.size("attention.head_count_kv", decoder.heads);
  decoder.head_size = file.size("attention.key_length", decoder.hidden / decoder.heads);
  file.expect("attention.value_length", decoder.head_size);
  decoder.layers.resize(file.integer("block_count", layer_counts),
                        {.inner = file.size("feed_forward_length")});
  decoder.epsilon = file.positive("attention.layer_norm_rms_epsilon");
  decoder.has_projection_biases =
      weights.has("blk.0.attn_q.bias") || weights.has("blk.0.attn_qkv.bias");
  decoder.has_output_bias = weights.has("blk.0.attn_output.bias");
  decoder.has_mlp_biases = weights.has("blk.0.ffn_up.bias");
  decoder.may_be_tied = true;
  return decoder;
}

void read_experts(Settings& file, const Weights& weights, DecoderSettings& decoder) {
  const int64_t experts = file.integer("expert_count", {0, expert_counts.max}, 0);
  decoder.chosen_experts = file.integer("expert_used_count", {experts > 0 ? 1 : 0, experts},
                                        experts > 0 ? std::nullopt : std::optional<int64_t>(0));
  const int64_t inner = file.size("expert_feed_forward_length", decoder.layers[0].inner);
  file.expect("expert_shared_feed_forward_length", 0);
  for (std::size_t i = 0; experts > 0 && i < decoder.layers.size(); ++i) {
    if (!weights.has(fmt::format("blk.{}.ffn_gate_inp.weight", i))) continue;
    decoder.layers[i].experts = experts;
    decoder.layers[i].inner = inner;
  }
}

void read_windows(Settings& file, const Architecture& architecture, DecoderSettings& decoder) {
  const int64_t window = file.integer("attention.sliding_window", {0, max_dimension},
                                      architecture.name == "gemma2" ? 4096 : 0);
  const std::string pattern = "attention.sliding_window_pattern";
  const std::vector<bool> marks =
      file.has_list(pattern) ? file.list<bool>(pattern) : std::vector<bool>();
  if (!marks.empty() && marks.size() != decoder.layers.size())
    fail("the pattern of windows has {} entries for {} layers", marks.size(),
         decoder.layers.size());
  const int64_t period = file.integer(pattern, {0, max_dimension}, architecture.window_period);
  for (int64_t i = 0; i < std::ssize(decoder.layers); ++i) {
    if (marks.empty() ? period == 0 || (i + 1) % period != 0 : marks[i])
      decoder.layers[i].window = window;
  }
}

std::vector<double> take_factors(Weights& weights, const std::string& name, const Rotary& rotary) {
  const Tensor list = weights.take(name, {std::ssize(rotary.frequencies)}).data;
  std::vector<double> factors(list.size());
  for (int64_t i = 0; i < list.size(); ++i) factors[i] = number_at(list, i);
  return factors;
}

Rotary read_yarn(Settings& file, Yarn yarn, double base, int64_t features) {
  yarn.few_turns = file.positive("rope.scaling.yarn_beta_slow", yarn.few_turns);
  yarn.many_turns = file.positive("rope.scaling.yarn_beta_fast", yarn.many_turns);
  yarn.blends_between_whole_pairs = file.flag("rope.scaling.yarn_truncate", true);
  file.expect("rope.scaling.yarn_ext_factor", 1);
  Rotary rotary = yarn.rotary(base, features);
  rotary.amplitude = file.positive("rope.scaling.yarn_attn_factor", rotary.amplitude);
  return rotary;
}

Rotary read_rotary(Settings& file, Weights& weights, DecoderSettings& decoder, int64_t features) {
  const double base = file.positive("rope.freq_base", usual_base);
  const std::string type = file.text("rope.scaling.type", "linear");
  const double factor = file.positive("rope.scaling.factor", file.positive("rope.scale_linear", 1));
  const int64_t original = file.size("rope.scaling.original_context_length", decoder.context);
  Rotary rotary(base, features);
  if (type == "linear") {
    rotary.slow_down(factor);
  } else if (type == "yarn") {
    const Yarn yarn{factor, static_cast<double>(original)};
    rotary = read_yarn(file, yarn, base, features);
    decoder.context = std::max(decoder.context, yarn.context());
  } else if (type != "none" && type != "longrope") {
    fail("the rope type {} is not supported", quote(type));
  }
  if (weights.has("rope_freqs.weight"))
    rotary.slow_down(take_factors(weights, "rope_freqs.weight", rotary));
  if (type == "longrope" || weights.has("rope_factors_short.weight")) {
    rotary.slow_down(take_factors(weights, "rope_factors_short.weight", rotary));
    take_factors(weights, "rope_factors_long.weight", rotary);
    decoder.context = std::min(decoder.context, original);  // as for a folder
  }
  rotary.amplitude *= file.positive("rope.scaling.attn_factor", 1);
  file.ignore({"rope.scaling.finetuned"});
  return rotary;
}

void read_rotaries(Settings& file, const Architecture& architecture, Weights& weights,
                   DecoderSettings& decoder) {
  const int64_t features =
      file.integer("rope.dimension_count", {2, decoder.head_size}, decoder.head_size);
  const Rotary full = read_rotary(file, weights, decoder, features);
  const Rotary sliding = architecture.has_local_rotary
                             ? Rotary(file.positive("rope.freq_base_swa", usual_base), features)
                             : full;
  for (DecoderSettings::Layer& layer : decoder.layers)
    layer.rotary = layer.window > 0 ? sliding : full;
}

void read_gemma(Settings& file, const Architecture& architecture, DecoderSettings& decoder) {
  decoder.activation = GateFunction::GeluTanh;
  decoder.embedding_scale = std::sqrt(decoder.hidden);
  const bool is_capped = architecture.name == "gemma2";
  decoder.score_cap = file.positive("attn_logit_softcapping", is_capped ? 50 : 0);
  decoder.logit_cap = file.positive("final_logit_softcapping", is_capped ? 30 : 0);
  if (std::ssize(decoder.layers) == architecture.depth_with_other_scale)
    decoder.score_divisor = static_cast<double>(floor_div(decoder.hidden, decoder.heads));
}

}  // namespace

Decoder decoder_of_gguf(const Json& metadata, Weights& weights) {
  Settings general = section(metadata, "general");
  general.expect("type", "model");
  const Architecture& architecture = architecture_named(general.text("architecture"));
  Settings file = section(metadata, architecture.name);
  DecoderSettings settings = read_sizes(file, weights);
  settings.has_interleaved_pairs = architecture.has_interleaved_pairs;
  settings.has_head_norms = architecture.has_head_norms;
  settings.has_result_norms = architecture.has_result_norms;
  if (architecture.is_gemma) read_gemma(file, architecture, settings);
  read_experts(file, weights, settings);
  read_windows(file, architecture, settings);
  read_rotaries(file, architecture, weights, settings);
  file.expect("attention.causal", true);
  file.expect("tensor_data_layout", "Meta AI original pth");
  file.refuse_leftovers();
  Decoder decoder(std::move(settings), tensor_names(), weights);
  weights.refuse_leftovers();
  return decoder;
}

}  // namespace tenon::language
