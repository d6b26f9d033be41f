// An ONNX model in memory, with the files that hold its tensors.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "frontends/onnx/proto.h"
#include "support/mapping.h"
#include "support/string_pool.h"
#include "tenon/ir/builder.h"

namespace tenon::onnx {

class ModelFile {
 public:
  /// What goes with a model that was built from files of another format. Only its expected case is
  /// compiled, since it was written for that one.
  struct Conversion {
    /// By name. Its tensors point into them.
    std::map<std::string, std::shared_ptr<const Mapping>> files;
    /// As for the option `alias`.
    std::map<std::string, std::string> aliases;
  };

  static ModelFile open(const std::string& path);
  /// Copies the bytes. Such a model has no folder, and so no external data.
  static ModelFile from_bytes(std::span<const std::byte> bytes);
  /// A model that was built in memory, whose text `owner` keeps alive.
  static ModelFile from_proto(ModelProto proto, std::shared_ptr<const void> owner);

  const ModelProto& proto() const { return proto_; }
  const std::optional<Conversion>& conversion() const { return conversion_; }
  void set_conversion(Conversion conversion);
  /// The names must outlive the file.
  void add_variable(Text next_value, Text input) {
    proto_.graph.variables.emplace(next_value, input);
  }
  /// Points into the mapped file wherever that holds the plain bytes.
  Tensor tensor(const TensorProto& proto);
  /// The same as a value. A large tensor of under a byte an element is not unpacked until it is
  /// folded.
  Value* constant(Builder& builder, const TensorProto& proto);
  /// The files that tensors have come from so far.
  std::vector<std::span<const std::byte>> mapped_files() const;
  /// Fails if one of those has been written to since it was opened.
  void require_unchanged() const;
  /// Passes the bytes of the model and of each file that it names, a few megabytes at a time. An
  /// empty piece ends a file. For a model that was built in memory, the pieces describe it.
  void for_each_piece(const std::function<void(std::span<const std::byte>)>& visit);
  /// The strings that have been asked for, in tensors or otherwise.
  StringPool& strings() { return *strings_; }

 private:
  ModelFile() = default;
  ModelFile(Mapping mapping, std::string path);
  Tensor decode(const TensorProto& proto);
  Tensor external_tensor(const TensorProto& proto, DType dtype);
  const std::shared_ptr<const Mapping>& external_file(const std::string& location);

  std::shared_ptr<const Mapping> mapping_;  // null for a model that was built in memory
  std::shared_ptr<const void> text_owner_;  // of such a model
  std::string path_;
  ModelProto proto_;
  std::unique_ptr<StringPool> strings_ = std::make_unique<StringPool>();
  std::map<std::string, std::shared_ptr<const Mapping>> external_files_;
  std::optional<Conversion> conversion_;
};

/// Refuses an element type that Tenon lacks.
DType dtype_from_onnx(std::int64_t number);

}  // namespace tenon::onnx
