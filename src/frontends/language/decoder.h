// The one description of a decoder, to which each architecture in each format is mapped.
//
// A layer adds attention and then a gated MLP, or a mixture of several, to its input. Each reads an
// RMS norm of the sum so far.
#pragma once

#include "frontends/language/rotary.h"
#include "frontends/language/weights.h"

namespace tenon::language {

inline constexpr Range layer_counts{1, 1024};
inline constexpr Range expert_counts{1, 1024};

enum class GateFunction : std::uint8_t { Silu, Gelu, GeluTanh };

/// By its name in transformers.
GateFunction gate_function_named(const std::string& name);

/// What a format's settings say.
struct DecoderSettings {
  struct Layer {
    /// How many keys a query sees, or 0 for all.
    int64_t window = 0;
    Rotary rotary;
    /// 0 for a single MLP.
    int64_t experts = 0;
    /// The width of each MLP.
    int64_t inner = 0;
  };

  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  std::vector<Layer> layers;

  GateFunction activation = GateFunction::Silu;
  double epsilon = 0;
  /// Added to the weights of each norm.
  double norm_offset = 0;
  double embedding_scale = 1;
  /// The scores are divided by its root. 0 stands for `head_size`.
  double score_divisor = 0;
  /// A cap c turns x into c * tanh(x / c). 0 is none.
  double score_cap = 0;
  double logit_cap = 0;
  /// Whether neighbours turn together, or else one feature from each half.
  bool has_interleaved_pairs = false;
  int64_t chosen_experts = 0;
  /// Whether the shares of the chosen experts add up to 1, or else those of all.
  bool normalises_shares = true;

  bool has_projection_biases = false;
  bool has_output_bias = false;
  bool has_mlp_biases = false;
  /// Of each head's queries and keys.
  bool has_head_norms = false;
  /// Of what the attention and the MLP add.
  bool has_result_norms = false;
  /// Whether the embedding may stand in for a missing last layer.
  bool may_be_tied = false;
};

/// What a format calls the tensors, without ".weight". Those from `attention_norm` on follow
/// `layer` and its number. Where a tensor may hold several others, it is used if it is there.
struct DecoderNames {
  std::string embedding, final_norm, head, layer;
  std::string attention_norm, queries, keys, values, projections, query_norm, key_norm, output;
  std::string attention_result_norm, mlp_norm, mlp_result_norm;
  std::string gate, up, gate_and_up, down, router;
  /// These are whole names. A {} stands for the expert, and without it the experts are stacked.
  struct Experts {
    std::string gate, up, down;
  };
  /// The first that is there is used. If `gate` and `up` are one name, it holds both.
  std::vector<Experts> experts;
};

struct GatedMlp {
  Linear gate, up, down;
};

struct DecoderLayer {
  Weight attention_norm;
  Linear queries, keys, values, output;
  std::optional<Weight> query_norm, key_norm, attention_result_norm;
  Weight mlp_norm;
  /// One, unless there is a router.
  std::vector<GatedMlp> mlps;
  std::optional<Linear> router;
  std::optional<Weight> mlp_result_norm;
};

struct Decoder {
  DecoderSettings settings;
  Weight embedding;
  std::vector<DecoderLayer> layers;
  Weight final_norm;
  /// Nothing if it is the embedding.
  std::optional<Weight> head;

  /// Takes the weights that the settings ask for.
  Decoder(DecoderSettings given, const DecoderNames& names, Weights& weights);
};

}  // namespace tenon::language
