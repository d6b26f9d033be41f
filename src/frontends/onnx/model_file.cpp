#include "frontends/onnx/model_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "frontends/onnx/description.h"
#include "frontends/onnx/external_path.h"
#include "frontends/onnx/sparse_tensor.h"
#include "support/error.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon::onnx {
namespace {

constexpr int64_t min_released_bytes = 1 << 20;
constexpr int64_t min_stream_bytes = 1 << 18;

int64_t stored_bytes(const TensorProto& proto, DType dtype) {
  const int64_t bytes = byte_count(dtype, proto.dims);
  return bits_of(dtype) < 8 ? checked_add(checked_mul(bytes, bits_of(dtype)), 7) / 8 : bytes;
}

/// Elements of under a byte are stored as one stream of bits, the lowest first.
Tensor from_stored(const TensorProto& proto, DType dtype, const void* data,
                   std::shared_ptr<const void> owner) {
  const int bits = bits_of(dtype);
  if (bits >= 8) return {dtype, proto.dims, data, std::move(owner)};
  Tensor tensor(dtype, proto.dims);
  const auto* stream = static_cast<const std::uint8_t*>(data);
  for (int64_t i = 0; i < tensor.bytes(); ++i) {
    const int window = stream[i * bits / 8] | stream[(i * bits + bits - 1) / 8] << 8;
    tensor.data()[i] = static_cast<std::byte>((window >> (i * bits % 8)) & ((1 << bits) - 1));
  }
  return tensor;
}

/// An owner for part of a mapped file, which gives the pages back to the system when a large
/// tensor has been folded away. Any later reader gets them from the file again.
std::shared_ptr<const void> releasing(const std::shared_ptr<const Mapping>& file, const void* data,
                                      int64_t bytes) {
  if (bytes < min_released_bytes) return file;
  return {data, [file, bytes](const void* start) {
            drop_pages({static_cast<const std::byte*>(start), static_cast<std::size_t>(bytes)});
          }};
}

void require_size(const TensorProto& proto, DType dtype, int64_t bytes) {
  const int64_t needed = stored_bytes(proto, dtype);
  if (bytes != needed) {
    fail("{} needs {} bytes, but has {}", type_text(dtype, proto.dims), needed, bytes);
  }
}

std::optional<int64_t> external_number(const TensorProto& proto, Text key) {
  const auto entry = proto.external_data.find(key);
  if (entry == proto.external_data.end()) return std::nullopt;
  const Text text = entry->second;
  int64_t value = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ptr != text.data() + text.size() || value < 0) {
    fail("its external data has the {} {}", key, quote(text));
  }
  return value;
}

void collect_external(const GraphProto& graph, std::vector<const TensorProto*>& tensors);

void collect_external(const TensorProto& tensor, std::vector<const TensorProto*>& tensors) {
  if (tensor.is_external) tensors.push_back(&tensor);
  for (const TensorProto& part : tensor.sparse_parts) collect_external(part, tensors);
}

void collect_external(const std::vector<AttributeProto>& attributes,
                      std::vector<const TensorProto*>& tensors) {
  for (const AttributeProto& attribute : attributes) {
    if (attribute.tensor) collect_external(*attribute.tensor, tensors);
    if (attribute.graph) collect_external(*attribute.graph, tensors);
  }
}

void collect_external(const GraphProto& graph, std::vector<const TensorProto*>& tensors) {
  for (const TensorProto& tensor : graph.initializers) collect_external(tensor, tensors);
  for (const NodeProto& node : graph.nodes) collect_external(node.attributes, tensors);
}

}  // namespace

DType dtype_from_onnx(std::int64_t number) {
  const std::optional<DType> dtype = dtype_numbered(number);
  if (!dtype || dtype == DType::StringId) fail("ONNX element type {} is not supported", number);
  return dtype == DType::String ? DType::StringId : *dtype;
}

ModelFile::ModelFile(Mapping mapping, std::string path)
    : mapping_(std::make_shared<const Mapping>(std::move(mapping))), path_(std::move(path)) {
  refuse_lfs_pointer(mapping_->bytes());
  proto_ = parse_model({reinterpret_cast<const char*>(mapping_->data()), mapping_->size()});
}

ModelFile ModelFile::open(const std::string& path) { return {Mapping::of_file(path), path}; }

ModelFile ModelFile::from_bytes(std::span<const std::byte> bytes) {
  return {Mapping::copy_of(bytes), ""};
}

ModelFile ModelFile::from_proto(ModelProto proto, std::shared_ptr<const void> owner) {
  ModelFile file;
  file.proto_ = std::move(proto);
  file.text_owner_ = std::move(owner);
  return file;
}

void ModelFile::set_conversion(Conversion conversion) {
  external_files_ = conversion.files;
  conversion_ = std::move(conversion);
}

Tensor ModelFile::tensor(const TensorProto& proto) {
  return in_context("tensor " + quote(proto.name), [&] { return decode(proto); });
}

Value* ModelFile::constant(Builder& builder, const TensorProto& proto) {
  const std::optional<DType> dtype = dtype_numbered(proto.data_type);
  if (proto.decoded || !proto.sparse_parts.empty() || !dtype || bits_of(*dtype) > 4)
    return builder.constant(tensor(proto));
  TensorProto stream = proto;
  stream.data_type = static_cast<int>(DType::U8);
  stream.dims = {
      in_context("tensor " + quote(proto.name), [&] { return stored_bytes(proto, *dtype); })};
  if (stream.dims[0] < min_stream_bytes) return builder.constant(tensor(proto));
  return builder.add("UnpackStream", {builder.constant(tensor(stream))},
                     {{"to", *dtype}, {"shape", shape_of(proto.dims)}});
}

std::vector<std::span<const std::byte>> ModelFile::mapped_files() const {
  std::vector<std::span<const std::byte>> files;
  if (!path_.empty()) files.emplace_back(mapping_->bytes());
  for (const auto& [location, file] : external_files_) {
    if (file) files.emplace_back(file->bytes());
  }
  return files;
}

void ModelFile::require_unchanged() const {
  if (mapping_) mapping_->require_unchanged();
  for (const auto& entry : external_files_) {
    if (!entry.second) continue;
    in_context("external data " + quote(entry.first), [&] { entry.second->require_unchanged(); });
  }
}

void ModelFile::for_each_piece(const std::function<void(std::span<const std::byte>)>& visit) {
  if (!mapping_) return describe(proto_, visit);
  std::vector<const TensorProto*> tensors;
  collect_external(proto_.graph, tensors);
  for (const FunctionProto& function : proto_.functions) {
    collect_external(function.body, tensors);
    collect_external(function.defaults, tensors);
  }
  std::vector<const Mapping*> files{mapping_.get()};
  std::set<Text> seen;
  for (const TensorProto* tensor : tensors) {
    const auto entry = tensor->external_data.find("location");
    if (entry != tensor->external_data.end() && seen.insert(entry->second).second)
      files.push_back(external_file(std::string(entry->second)).get());
  }
  constexpr std::size_t piece_bytes = std::size_t{16} << 20;
  for (const Mapping* file : files) {
    for (std::size_t start = 0; start < file->size(); start += piece_bytes) {
      const auto piece = file->bytes().subspan(start, std::min(piece_bytes, file->size() - start));
      visit(piece);
      if (!path_.empty()) drop_pages(piece);
    }
    visit({});
  }
}

Tensor ModelFile::decode(const TensorProto& proto) {
  if (proto.decoded) return *proto.decoded;
  if (const auto& parts = proto.sparse_parts; !parts.empty())
    return made_dense(decode(parts[0]), decode(parts[1]), proto.dims);
  const DType dtype = dtype_from_onnx(proto.data_type);
  if (dtype == DType::StringId) {
    const int64_t count = byte_count(DType::U8, proto.dims);
    if (count != std::ssize(proto.strings))
      fail("needs {} strings, but has {}", count, proto.strings.size());
    return strings_->encode(TensorView::of(proto.strings.data(), proto.dims));
  }
  if (proto.is_external) return external_tensor(proto, dtype);
  if (proto.raw_data) {
    require_size(proto, dtype, std::ssize(*proto.raw_data));
    const Text raw = *proto.raw_data;
    // A model given as bytes has no file to read its pages from again.
    return from_stored(proto, dtype, raw.data(),
                       path_.empty() ? mapping_ : releasing(mapping_, raw.data(), std::ssize(raw)));
  }
  if (dtype == DType::F32 || dtype == DType::F64) {
    require_size(proto, dtype, std::ssize(proto.float_bytes));
    return Tensor::copy_of({dtype, proto.dims, const_cast<char*>(proto.float_bytes.data())});
  }
  if (bits_of(dtype) <= 4) {
    const std::vector<std::uint8_t> packed(proto.integers.begin(), proto.integers.end());
    require_size(proto, dtype, std::ssize(packed));
    return from_stored(proto, dtype, packed.data(), nullptr);
  }
  // Each integer holds one element's bits, also for floats.
  const int64_t width = bytes_of(dtype);
  require_size(proto, bits_of(dtype) < 8 ? DType::U8 : dtype, std::ssize(proto.integers) * width);
  Tensor tensor(dtype, proto.dims);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    std::memcpy(tensor.data() + i * width, &proto.integers[i], width);
  }
  return tensor;
}

Tensor ModelFile::external_tensor(const TensorProto& proto, DType dtype) {
  const auto entry = proto.external_data.find("location");
  if (entry == proto.external_data.end()) fail("its external data has no location");
  const std::string location(entry->second);
  return in_context("external data " + quote(location), [&] {
    const std::shared_ptr<const Mapping>& file = external_file(location);
    const int64_t offset = external_number(proto, "offset").value_or(0);
    const int64_t length = external_number(proto, "length").value_or(stored_bytes(proto, dtype));
    require_size(proto, dtype, length);
    if (checked_add(offset, length) > std::ssize(file->bytes())) {
      fail("the file is truncated: it has {} bytes, and {} are needed", file->size(),
           offset + length);
    }
    const std::byte* data = file->data() + offset;
    return from_stored(proto, dtype, data, releasing(file, data, length));
  });
}

const std::shared_ptr<const Mapping>& ModelFile::external_file(const std::string& location) {
  std::shared_ptr<const Mapping>& file = external_files_[location];
  if (file) return file;
  if (path_.empty()) fail("a model given as bytes cannot have external data; pass its path");
  if (location.find('\0') != std::string::npos) fail("not a file name");

  Mapping mapping = Mapping::of_file(external_path(path_, location));
  refuse_lfs_pointer(mapping.bytes());
  return file = std::make_shared<const Mapping>(std::move(mapping));
}

}  // namespace tenon::onnx
