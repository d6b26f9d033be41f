// The files of a language model: a Hugging Face folder, or a GGUF file with its other parts.
//
// They are untrusted. Only files of the model's own folder are opened, nothing in them is run, and
// weights are read where they lie.
#pragma once

#include "frontends/language/settings.h"
#include "frontends/language/weights.h"
#include "frontends/onnx/model_file.h"
#include "tenon/graph.h"

namespace tenon::language {

class Checkpoint {
 public:
  /// Whether `path` is a folder or a GGUF file.
  static bool is_at(const std::string& path);

  /// Reads the headers, and no weight.
  explicit Checkpoint(const std::string& path);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint();

  /// Differs once any of the files has been replaced or written to, or another has been added.
  const std::string& identity() const { return identity_; }

  /// Builds the model on an empty graph. `kv_cache` is the option.
  onnx::ModelFile build(Graph graph, const std::string& kv_cache) &&;

 private:
  /// Of the file at `path`, which goes by `name` from then on.
  HeldBytes map(const std::string& name, const std::string& path);
  /// Maps a file that lies in the folder of `anchor_`, and calls `read` with it.
  void read_file(const std::string& name, const std::function<void(const HeldBytes&)>& read);
  bool has_file(const std::string& name) const;
  void open_folder();
  void open_shards();
  void open_gguf();
  /// The value of the metadata `language.text`.
  std::string text() const;

  bool is_gguf_;
  std::string anchor_;  // config.json, or the GGUF file
  std::unique_ptr<Json> settings_;
  Weights weights_;
  std::map<std::string, std::shared_ptr<const Mapping>> files_;
  std::string identity_;
};

}  // namespace tenon::language
