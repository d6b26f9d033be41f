// Field numbers are those of onnx.proto and onnx-data.proto.
#include "cli/pb.h"

#include <protozero/pbf_reader.hpp>

#include "frontends/onnx/model_file.h"
#include "support/error.h"

namespace tenon {
namespace {

using onnx::Text;

constexpr int tensor_name = 8;
// The fields that a sequence and an optional have alike.
constexpr int container_name = 1;
constexpr int content_kind = 2;
constexpr int tensor_content = 3;
constexpr int sequence_content = 5;
/// A value of `content_kind`.
constexpr int64_t of_tensors = 1;

/// The outermost fields of a message, by number.
struct Fields {
  std::map<int, std::vector<Text>> texts;
  std::map<int, int64_t> integers;

  explicit Fields(Text message) try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      const auto number = static_cast<int>(reader.tag());
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        integers[number] = reader.get_int64();
      } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view text = reader.get_view();
        texts[number].emplace_back(text.data(), text.size());
      } else {
        texts[number];
        reader.skip();
      }
    }
  } catch (const protozero::exception&) {
    fail("not a .pb file of ONNX, or a damaged one");
  }

  /// Whether it is a container that holds nothing but what lies in the field `content`.
  bool holds_only(int content) const {
    return integers.size() == integers.count(content_kind) &&
           texts.size() == texts.count(container_name) + texts.count(content);
  }
};

Tensor parse_tensor(Text message) {
  const onnx::TensorProto proto = onnx::parse_tensor_file(message);
  if (proto.data_type == 0) fail("not an ONNX tensor: it has no element type");
  if (proto.is_external) fail("the tensor's data lies in another file, which is not supported");
  onnx::ModelFile decoder = onnx::ModelFile::from_proto({}, nullptr);
  const Tensor tensor = decoder.tensor(proto);
  return tensor.dtype() == DType::StringId ? decoder.strings().decode(tensor)
                                           : Tensor::copy_of(tensor.view());
}

std::vector<Tensor> parse_sequence(Text message) {
  Fields fields(message);
  if (!fields.holds_only(tensor_content)) fail("not an ONNX sequence of tensors");
  std::vector<Tensor> items;
  for (const Text item : fields.texts[tensor_content]) items.push_back(parse_tensor(item));
  return items;
}

}  // namespace

std::string name_in_pb(std::string_view file) {
  Fields fields(file);
  const std::vector<Text>& names =
      fields.texts[fields.texts.contains(tensor_name) ? tensor_name : container_name];
  return std::string(names.empty() ? "" : names.back());
}

InputValue parse_pb(std::string_view file, const TensorInfo& input) {
  const int content = input.is_sequence ? sequence_content : tensor_content;
  if (Fields fields(file); input.is_optional && fields.holds_only(content)) {
    const bool is_bare_sequence = input.is_sequence && fields.integers[content_kind] == of_tensors;
    if (!fields.texts[content].empty()) {
      file = fields.texts[content].back();
    } else if (!is_bare_sequence) {
      return {};
    }
  }
  if (input.is_sequence) return parse_sequence(file);
  return parse_tensor(file);
}

}  // namespace tenon
