#include "runtime/compounds.h"

#include <algorithm>

#include "runtime/device.h"
#include "runtime/ports.h"
#include "support/error.h"
#include "support/item_row.h"
#include "support/tensor_data.h"
#include "support/text.h"

namespace tenon {
namespace {

const plan::CompoundT* find_port(const std::vector<std::unique_ptr<plan::CompoundT>>& ports,
                                 std::string_view name) {
  const auto found = std::ranges::find_if(ports, [&](auto& port) { return port->name == name; });
  return found == ports.end() ? nullptr : found->get();
}

DType held_as(DType dtype) { return dtype == DType::String ? DType::StringId : dtype; }
DType shown_as(DType dtype) { return dtype == DType::StringId ? DType::String : dtype; }

/// Null for an input that has a default.
TensorInfo* describe(const plan::CompoundT& port, std::vector<TensorInfo>& infos) {
  for (const std::string& part : {port.item_table, port.presence, port.keys, port.rank}) {
    if (!part.empty()) std::erase_if(infos, [&](auto& info) { return info.name == part; });
  }
  const auto info = std::ranges::find(infos, port.name, &TensorInfo::name);
  if (info == infos.end()) return nullptr;
  info->dtype = shown_as(info->dtype);
  info->is_sequence = !port.item_table.empty();
  info->is_optional = !port.presence.empty();
  if (info->is_sequence) {
    info->has_rank = port.has_item_shape;
    info->shape = dimensions_of(port.item_shape);
  }
  return &*info;
}

/// Drops or adds leading axes of size 1.
Tensor with_rank(const std::shared_ptr<const Tensor>& tensor, int64_t rank) {
  std::vector<int64_t> shape(rank, 1);
  std::copy_n(tensor->shape().rbegin(), std::min(rank, std::ssize(tensor->shape())),
              shape.rbegin());
  return {tensor->dtype(), shape, tensor->data(), tensor, tensor->location()};
}

void check_views(const ValueView& value, std::string_view name) {
  if (const auto* tensor = std::get_if<TensorView>(&value))
    return check_view(*tensor, "input", name);
  for (const TensorView& item : std::get<std::vector<TensorView>>(value))
    check_view(item, "input", name);
}

/// Stands in for the tensor of an empty optional.
Tensor filler_for(const TensorInfo& info) {
  Tensor zeros(held_as(info.dtype), sizes_of(info, 0));
  std::fill_n(zeros.data(), zeros.bytes(), std::byte{});
  return zeros;
}

}  // namespace

Views Compounds::take_apart(const Views& inputs, const Views& out) {
  const plan::ProgramT& program = *model_.program;
  for (const auto& [name, view] : out) {
    const plan::CompoundT* port = find_port(program.compound_outputs, name);
    if (port == nullptr) continue;
    const DType dtype = std::ranges::find(model_.outputs, name, &TensorInfo::name)->dtype;
    if (!port->rank.empty() && dtype != DType::String) continue;
    fail("out {}: only a tensor of numbers can be written into the caller's memory", quote(name));
  }
  Views parts = inputs;
  for (const auto& port : program.compound_inputs) {
    const auto given = inputs.find(port->name);
    if (given != inputs.end()) check_views(given->second, port->name);
    in_context("input " + quote(port->name),
               [&] { add_input(*port, given == inputs.end() ? nullptr : &given->second, parts); });
  }
  return parts;
}

void Compounds::add_input(const plan::CompoundT& port, const ValueView* given, Views& parts) {
  if (given == nullptr && port.presence.empty()) return;  // it has a default, or the door says so
  const auto info = std::ranges::find(model_.inputs, port.name, &TensorInfo::name);
  if (!port.keys.empty()) return add_map(port, *info, *given, parts);
  if (!port.presence.empty()) {
    const Tensor presence(DType::Bool, {});
    presence.values<bool>()[0] = given != nullptr;
    parts[port.presence] = keep(presence);
  }
  const auto* tensor = std::get_if<TensorView>(given);
  if (!port.item_table.empty()) {
    if (tensor != nullptr) fail("expected a sequence, got a tensor");
    const std::vector<TensorView> none;
    const auto [elements, table] = pack(*info, given != nullptr ? std::get<1>(*given) : none);
    parts[port.name] = keep(elements);
    parts[port.item_table] = keep(table);
  } else if (given == nullptr) {
    parts[port.name] = keep(filler_for(*info));
  } else if (tensor != nullptr) {
    parts[port.name] = with_string_ids(*tensor);
  }
}

void Compounds::add_map(const plan::CompoundT& port, const TensorInfo& info, const ValueView& given,
                        Views& parts) {
  const auto* lists = std::get_if<std::vector<TensorView>>(&given);
  if (lists == nullptr || lists->size() != 2) fail("expected a map, as its keys and its values");
  const TensorView& keys = lists->front();
  const TensorView& values = lists->back();
  if (keys.dtype != info.key_dtype || values.dtype != info.dtype || keys.shape.size() != 1 ||
      keys.shape != values.shape) {
    fail("expected {}, got the keys {} and the values {}", type_text(info),
         type_text(keys.dtype, keys.shape), type_text(values.dtype, values.shape));
  }
  parts[port.keys] = with_string_ids(keys);
  parts[port.name] = with_string_ids(values);
}

TensorView Compounds::with_string_ids(const TensorView& view) {
  return view.dtype == DType::String ? keep(strings_.encode(view)) : view;
}

std::pair<Tensor, Tensor> Compounds::pack(const TensorInfo& info,
                                          const std::vector<TensorView>& items) {
  const Tensor table(DType::I64, {std::ssize(items), ItemRow::columns});
  const std::span rows(reinterpret_cast<ItemRow*>(table.data()), items.size());
  int64_t count = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const TensorView& item = items[i];
    if (item.dtype != info.dtype) {
      fail("item {}: expected {}, got {}", i, name_of(info.dtype), name_of(item.dtype));
    }
    if (std::ssize(item.shape) > ItemRow::max_rank) {
      fail("item {}: rank {} is above the limit of {}", i, item.shape.size(), ItemRow::max_rank);
    }
    rows[i] = {count, std::ssize(item.shape), {}};
    std::ranges::copy(item.shape, rows[i].sizes.begin());
    count = checked_add(count, byte_count(item.dtype, item.shape) / bytes_of(item.dtype));
  }
  const Tensor elements(held_as(info.dtype), {count});
  for (std::size_t i = 0; i < items.size(); ++i) {
    const TensorView item = with_string_ids(items[i]);
    std::byte* place = elements.data() + rows[i].start * bytes_of(item.dtype);
    device_.copy(item, {item.dtype, item.shape, place});
  }
  device_.finish();
  return {elements, table};
}

Outputs Compounds::put_together(const Outputs& parts) const {
  Outputs outputs;
  for (const TensorInfo& info : model_.outputs) {
    const plan::CompoundT* port = find_port(model_.program->compound_outputs, info.name);
    outputs.push_back(port != nullptr ? output_for(*port, parts) : parts.named(info.name));
  }
  return outputs;
}

Output Compounds::output_for(const plan::CompoundT& port, const Outputs& parts) const {
  if (!port.presence.empty() && integer_at(parts[port.presence], 0) == 0) return {port.name};
  const auto whole = std::make_shared<const Tensor>(with_strings(parts[port.name]));
  if (!port.keys.empty()) return {port.name, Maps{with_strings(parts[port.keys]), *whole}};
  if (!port.rank.empty()) return {port.name, with_rank(whole, integer_at(parts[port.rank], 0))};
  if (port.item_table.empty()) return {port.name, *whole};

  const Tensor& table = parts[port.item_table];
  std::vector<Tensor> items;
  for (const ItemRow& row : std::span(reinterpret_cast<ItemRow*>(table.data()), table.shape()[0])) {
    items.emplace_back(whole->dtype(), std::vector(row.shape().begin(), row.shape().end()),
                       whole->data() + row.start * bytes_of(whole->dtype()), whole,
                       whole->location());
  }
  return {port.name, std::move(items)};
}

Tensor Compounds::with_strings(const Tensor& tensor) const {
  return tensor.dtype() == DType::StringId ? strings_.decode(tensor) : tensor;
}

bool is_read_to_put_together(const plan::ProgramT& program, const plan::OutputT& output) {
  return static_cast<DType>(output.dtype) == DType::StringId ||
         std::ranges::any_of(program.compound_outputs, [&](const auto& port) {
           return output.name == port->item_table || output.name == port->presence ||
                  output.name == port->rank || output.name == port->keys ||
                  (output.name == port->name && !port->keys.empty());
         });
}

void describe_compounds(const plan::ProgramT& program, std::vector<TensorInfo>& inputs,
                        std::vector<TensorInfo>& outputs) {
  for (const auto& port : program.compound_inputs) {
    std::optional<DType> key_dtype;
    if (!port->keys.empty())
      key_dtype = shown_as(std::ranges::find(inputs, port->keys, &TensorInfo::name)->dtype);
    if (TensorInfo* info = describe(*port, inputs)) info->key_dtype = key_dtype;
  }
  for (const auto& port : program.compound_outputs)
    describe(*port, outputs)->is_maps = !port->keys.empty();
}

}  // namespace tenon
