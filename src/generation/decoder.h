// What the scheduler needs of a language model. support/language_ports.h explains the names.
#pragma once

#include "support/language_ports.h"
#include "tenon/generation.h"

namespace tenon {

using language_ports::page_tokens;

/// The layers that have one window, and so one table of pages.
struct LayerGroup {
  /// 0 stands for none.
  std::int64_t window = 0;
  /// Of one page, in all of the group's pools together.
  std::int64_t page_bytes = 0;
};

struct DecoderSizes {
  std::int64_t context = 0;
  std::int64_t vocabulary = 0;
  std::vector<LayerGroup> groups;
};

/// The inputs of one step.
struct Batch {
  std::vector<Token> tokens;
  std::vector<std::int64_t> sequences;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> wanted;
  std::int64_t lines = 0;
  std::int64_t columns = 0;
  /// One of [lines, columns] for each group.
  std::vector<std::vector<std::int64_t>> tables;
};

class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual const DecoderSizes& sizes() const = 0;
  /// Replaces every pool by one of so many pages, which take no memory until they are written.
  virtual void make_pools(std::int64_t pages) = 0;
  /// The logits of the wanted rows. They are the caller's until the next run.
  virtual std::span<float> run(const Batch& batch) = 0;
};

/// Refuses a model that is not called as support/language_ports.h says.
std::unique_ptr<Decoder> compiled_decoder(const Model& model);

}  // namespace tenon
