#include "frontends/language/config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "frontends/language/config_rotary.h"
#include "support/error.h"
#include "support/text.h"

namespace tenon::language {
namespace {

/// Reads what sets an architecture apart from the others.
using ReadOwn = void (*)(Settings& config, DecoderSettings& decoder);

/// Gives the window to the layers that `layer_types` marks, or without it to those that `slides`.
void read_windows(Settings& config, DecoderSettings& decoder,
                  const std::function<bool(int64_t layer)>& slides) {
  const int64_t window = config.size("sliding_window", 0);
  const auto types = config.list<std::string>("layer_types");
  if (!types.empty() && types.size() != decoder.layers.size())
    fail("there are {} \"layer_types\" for {} layers", types.size(), decoder.layers.size());
  for (int64_t i = 0; i < std::ssize(decoder.layers); ++i) {
    if (!types.empty() && types[i] != "sliding_attention" && types[i] != "full_attention")
      fail("the layer type {} is not supported", quote(types[i]));
    if (types.empty() ? slides(i) : types[i] == "sliding_attention")
      decoder.layers[i].window = window;
  }
}

void read_attention_bias(Settings& config, DecoderSettings& decoder) {
  decoder.has_projection_biases = decoder.has_output_bias = config.flag("attention_bias");
}

void read_llama(Settings& config, DecoderSettings& decoder) {
  read_attention_bias(config, decoder);
  decoder.has_mlp_biases = config.flag("mlp_bias");
}

void read_mistral(Settings& config, DecoderSettings& decoder) {
  read_windows(config, decoder, [](int64_t) { return true; });
}

void read_mixtral(Settings& config, DecoderSettings& decoder) {
  read_mistral(config, decoder);
  decoder.chosen_experts = config.size("num_experts_per_tok", 2);
  const int64_t experts = config.integer("num_local_experts", expert_counts, 8);
  for (DecoderSettings::Layer& layer : decoder.layers) layer.experts = experts;
}

void read_qwen_windows(Settings& config, DecoderSettings& decoder, int64_t first) {
  if (!config.flag("use_sliding_window")) config.ignore({"sliding_window"});
  config.ignore({"max_window_layers"});
  read_windows(config, decoder, [&](int64_t layer) { return layer >= first; });
}

int64_t first_window_of_qwen(Settings& config) {
  return config.integer("max_window_layers", {0, max_dimension}, 28);
}

void read_qwen2(Settings& config, DecoderSettings& decoder) {
  decoder.has_projection_biases = true;
  config.expect("attention_bias", true);
  read_qwen_windows(config, decoder, first_window_of_qwen(config));
}

void read_qwen3(Settings& config, DecoderSettings& decoder) {
  decoder.has_head_norms = true;
  read_attention_bias(config, decoder);
  read_qwen_windows(config, decoder, first_window_of_qwen(config));
}

void read_qwen3_moe(Settings& config, DecoderSettings& decoder) {
  decoder.has_head_norms = true;
  read_attention_bias(config, decoder);
  read_qwen_windows(config, decoder, 0);
  decoder.chosen_experts = config.size("num_experts_per_tok", 8);
  decoder.normalises_shares = config.flag("norm_topk_prob");
  const int64_t experts = config.integer("num_local_experts", expert_counts,
                                         config.integer("num_experts", expert_counts, 128));
  const int64_t inner = config.size("moe_intermediate_size", 768);
  const int64_t step = config.size("decoder_sparse_step", 1);
  const auto dense = config.list<double>("mlp_only_layers");
  for (int64_t i = 0; i < std::ssize(decoder.layers); ++i) {
    if ((i + 1) % step != 0 || std::ranges::count(dense, static_cast<double>(i)) != 0) continue;
    decoder.layers[i].experts = experts;
    decoder.layers[i].inner = inner;
  }
}

void read_gemma(Settings& config, DecoderSettings& decoder) {
  read_attention_bias(config, decoder);
  decoder.norm_offset = 1;
  decoder.embedding_scale = std::sqrt(decoder.hidden);
  // The first release says "gelu" in `hidden_act`, and means the approximation.
  const std::string older = config.text("hidden_act", "gelu");
  decoder.activation = gate_function_named(
      config.text("hidden_activation", older == "gelu" ? "gelu_pytorch_tanh" : older));
}

/// Every layer has a window, except for the last of each `period`.
void read_later_gemma(Settings& config, DecoderSettings& decoder, int64_t period) {
  config.ignore({"hidden_act", "sliding_window_size"});
  read_gemma(config, decoder);
  decoder.has_result_norms = true;
  decoder.score_divisor = config.positive("query_pre_attn_scalar", 256);
  decoder.logit_cap = config.positive("final_logit_softcapping", 0);
  read_windows(config, decoder, [&](int64_t layer) { return (layer + 1) % period != 0; });
}

void read_gemma2(Settings& config, DecoderSettings& decoder) {
  read_later_gemma(config, decoder, 2);
  decoder.score_cap = config.positive("attn_logit_softcapping", 0);
}

void read_gemma3(Settings& config, DecoderSettings& decoder) {
  read_later_gemma(config, decoder, config.size("sliding_window_pattern", 6));
  decoder.has_head_norms = true;
}

struct Architecture {
  std::string_view model_type;
  std::string_view class_name;
  ReadOwn read_own;
  /// What transformers assumes for the settings that a file leaves out, in JSON. A null means
  /// something else.
  std::string_view defaults;
};

constexpr auto architectures = std::to_array<Architecture>({
    {"llama", "LlamaForCausalLM", read_llama, R"({"max_position_embeddings": 2048})"},
    {"mistral", "MistralForCausalLM", read_mistral,
     R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096})"},
    {"mixtral", "MixtralForCausalLM", read_mixtral,
     R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
         "rope_theta": 1e6})"},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2,
     R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096})"},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3,
     R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096,
         "head_dim": 128})"},
    {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe,
     R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096})"},
    {"phi3", "Phi3ForCausalLM", read_mistral,
     R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
         "rms_norm_eps": 1e-5})"},
    {"gemma", "GemmaForCausalLM", read_gemma,
     R"({"max_position_embeddings": 8192, "num_key_value_heads": 16, "head_dim": 256,
         "tie_word_embeddings": true})"},
    {"gemma2", "Gemma2ForCausalLM", read_gemma2,
     R"({"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
         "tie_word_embeddings": true, "sliding_window": 4096, "attn_logit_softcapping": 50,
         "final_logit_softcapping": 30})"},
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3,
     R"({"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "vocab_size": 262208, "tie_word_embeddings": true,
         "sliding_window": 4096, "rope_theta": 1e6})"},
});

const Architecture& architecture_named(const std::string& model_type) {
  const auto* found = std::ranges::find(architectures, model_type, &Architecture::model_type);
  if (found == architectures.end()) {
    fail("the architecture {} is not supported; these are: {}, gemma3, bert", quote(model_type),
         join(architectures, ", ", [](const Architecture& each) { return each.model_type; }));
  }
  return *found;
}

DecoderSettings read_sizes(Settings& config) {
  DecoderSettings decoder;
  decoder.vocabulary = config.size("vocab_size");
  decoder.context = config.size("max_position_embeddings");
  decoder.hidden = config.size("hidden_size");
  decoder.heads = config.size("num_attention_heads");
  decoder.key_heads = config.size("num_key_value_heads", decoder.heads);
  decoder.head_size = config.size("head_dim", decoder.hidden / decoder.heads);
  decoder.layers.resize(config.integer("num_hidden_layers", layer_counts),
                        {.inner = config.size("intermediate_size")});
  decoder.epsilon = config.positive("rms_norm_eps", 1e-6);
  decoder.may_be_tied = config.flag("tie_word_embeddings");
  return decoder;
}

/// In Gemma 3, the layers with a window have a rotary embedding of their own.
void read_rotaries(Settings& config, DecoderSettings& decoder, std::string_view model_type) {
  constexpr double usual_base = 10'000;
  RotaryReader reader(config, decoder, model_type == "phi3");
  const double base = config.positive("rope_theta", usual_base);
  const bool is_gemma3 = model_type == "gemma3_text";
  const bool has_scaling = config.has("rope_scaling");
  if (!is_gemma3) {
    const Rotary rotary =
        reader.read(config.object(has_scaling ? "rope_scaling" : "rope_parameters"), base);
    for (DecoderSettings::Layer& layer : decoder.layers) layer.rotary = rotary;
    return;
  }
  Settings kinds = config.object("rope_parameters");
  const Rotary full = reader.read(
      has_scaling ? config.object("rope_scaling") : kinds.object("full_attention"), base);
  const Rotary sliding = reader.read(kinds.object("sliding_attention"),
                                     config.positive("rope_local_base_freq", usual_base));
  kinds.refuse_leftovers();
  for (DecoderSettings::Layer& layer : decoder.layers)
    layer.rotary = layer.window > 0 ? sliding : full;
}

DecoderSettings read_settings(Settings config, const Architecture& architecture) {
  check_classes(config, {architecture.class_name});
  config.add_defaults(Json::parse(architecture.defaults));
  DecoderSettings decoder = read_sizes(config);
  architecture.read_own(config, decoder);
  if (config.has("hidden_act")) decoder.activation = gate_function_named(config.text("hidden_act"));
  read_rotaries(config, decoder, architecture.model_type);
  for (const char* name : {"attention_bias", "mlp_bias", "lm_head_bias", "rope_interleaved",
                           "use_mrope", "use_bidirectional_attention"}) {
    config.expect(name, false);
  }
  for (const char* name : {"full_attn_mod", "interpolate_factor"}) config.expect(name, 1);
  ignore_common_settings(config);
  config.ignore({"is_decoder", "is_llama_config", "pretraining_tp", "router_aux_loss_coef",
                 "router_jitter_noise", "max_sequence_length", "seq_length"});
  config.refuse_leftovers();
  return decoder;
}

DecoderNames tensor_names(const Weights& weights, const DecoderSettings& decoder) {
  // Beside a vision tower, transformers 4 and 5 each have their own place for the decoder.
  std::string outer;
  std::string model = "model.";
  if (weights.has("language_model.model.norm.weight")) outer = "language_model.";
  if (weights.has("model.language_model.norm.weight")) model = "model.language_model.";
  const bool has_old_experts = weights.has(model + "layers.0.block_sparse_moe.gate.weight");
  const std::string experts = has_old_experts ? "block_sparse_moe.experts." : "mlp.experts.";
  return {
      .embedding = outer + model + "embed_tokens",
      .final_norm = outer + model + "norm",
      .head = outer + "lm_head",
      .layer = outer + model + "layers",
      .attention_norm = "input_layernorm",
      .queries = "self_attn.q_proj",
      .keys = "self_attn.k_proj",
      .values = "self_attn.v_proj",
      .projections = "self_attn.qkv_proj",
      .query_norm = "self_attn.q_norm",
      .key_norm = "self_attn.k_norm",
      .output = "self_attn.o_proj",
      .attention_result_norm = "post_attention_layernorm",
      .mlp_norm =
          decoder.has_result_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm",
      .mlp_result_norm = "post_feedforward_layernorm",
      .gate = "mlp.gate_proj",
      .up = "mlp.up_proj",
      .gate_and_up = "mlp.gate_up_proj",
      .down = "mlp.down_proj",
      .router = has_old_experts ? "block_sparse_moe.gate" : "mlp.gate",
      .experts = {{experts + "{}.gate_proj.weight", experts + "{}.up_proj.weight",
                   experts + "{}.down_proj.weight"},
                  {experts + "{}.w1.weight", experts + "{}.w3.weight", experts + "{}.w2.weight"},
                  {experts + "gate_up_proj", experts + "gate_up_proj", experts + "down_proj"}},
  };
}

/// Of a Gemma 3 that also reads images.
Settings text_part(Settings config) {
  check_classes(config, {"Gemma3ForConditionalGeneration"});
  Settings text = config.object("text_config");
  text.expect("model_type", "gemma3_text");
  text.add_defaults({{"tie_word_embeddings", config.flag("tie_word_embeddings", true)}});
  ignore_common_settings(config);
  config.ignore({"vision_config", "mm_tokens_per_image", "*_token_index"});
  config.refuse_leftovers();
  return text;
}

}  // namespace

void ignore_common_settings(Settings& config) {
  // Who wrote the file, and how a library is to load it. Code that `auto_map` names is never run.
  config.ignore({"_*",
                 "*_version",
                 "*_name",
                 "unsloth*",
                 "transformers.js_config",
                 "auto_map",
                 "dtype",
                 "torch_dtype",
                 "use_bfloat16",
                 "attn_implementation",
                 "use_flash_attn",
                 "cache_implementation",
                 "use_cache",
                 "output_attentions",
                 "output_hidden_states",
                 "output_past",
                 "output_router_logits",
                 "output_scores",
                 "return_dict*",
                 "torchscript",
                 "tf_legacy_loss",
                 "chunk_size_feed_forward",
                 "tokenizer_class",
                 "prefix"});
  // Training, and heads that a model of another class would have.
  config.ignore({"*_dropout", "*_dropout_prob", "*_pdrop", "initializer_range",
                 "gradient_checkpointing", "neftune_noise_alpha", "finetuning_task",
                 "task_specific_params", "id2label", "label2id", "num_labels", "problem_type"});
  // Choosing tokens.
  config.ignore({"*_token_id", "*_penalty", "*_ngram_size", "*suppress_tokens", "bad_words_ids",
                 "do_sample", "early_stopping", "max_length", "min_length", "max_new_tokens",
                 "num_beam*", "num_return_sequences", "remove_invalid_values", "temperature",
                 "top_k", "top_p", "typical_p"});
  for (const char* name : {"is_encoder_decoder", "add_cross_attention", "tie_encoder_decoder"})
    config.expect(name, false);
  config.expect("pruned_heads", Json::object());
}

void check_classes(Settings& config, std::initializer_list<std::string_view> allowed) {
  for (const std::string& name : config.list<std::string>("architectures")) {
    if (std::ranges::count(allowed, name) == 0)
      fail("the architecture {} is not supported; expected {}", quote(name), join(allowed, " or "));
  }
}

Decoder decoder_of_config(Settings config, Weights& weights) {
  const std::string model_type = config.text("model_type");
  const bool has_vision = model_type == "gemma3";
  const Architecture& architecture = architecture_named(has_vision ? "gemma3_text" : model_type);
  const DecoderSettings settings =
      read_settings(has_vision ? text_part(std::move(config)) : std::move(config), architecture);
  Decoder decoder(settings, tensor_names(weights, settings), weights);
  if (has_vision) {
    weights.refuse_leftovers({"vision_tower.*", "model.vision_tower.*", "multi_modal_projector.*",
                              "model.multi_modal_projector.*"});
  } else {
    weights.refuse_leftovers({"*.rotary_emb.inv_freq"});
  }
  return decoder;
}

}  // namespace tenon::language
