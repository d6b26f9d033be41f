// Strings, sequences, optionals, maps and tensors of several ranks at the door. A plan knows only
// plain tensors, so these are taken apart on the way in, and put together on the way out.
#pragma once

#include "runtime/loaded_model.h"

namespace tenon {

class Device;

/// Serves one run.
class Compounds {
 public:
  Compounds(const LoadedModel& model, Device& device)
      : model_(model), device_(device), strings_(&model.strings) {}

  StringPool& strings() { return strings_; }
  /// The views last as long as this object and the caller's memory.
  Views take_apart(const Views& inputs, const Views& out);
  Outputs put_together(const Outputs& parts) const;

 private:
  void add_input(const plan::CompoundT& port, const ValueView* given, Views& parts);
  void add_map(const plan::CompoundT& port, const TensorInfo& info, const ValueView& given,
               Views& parts);
  TensorView with_string_ids(const TensorView& view);
  /// The elements and the table.
  std::pair<Tensor, Tensor> pack(const TensorInfo& info, const std::vector<TensorView>& items);
  TensorView keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)).view(); }
  Output output_for(const plan::CompoundT& port, const Outputs& parts) const;
  Tensor with_strings(const Tensor& tensor) const;

  const LoadedModel& model_;
  Device& device_;
  StringPool strings_;
  std::vector<Tensor> kept_;
};

/// Whether `put_together` reads the elements of a plain output.
bool is_read_to_put_together(const plan::ProgramT& program, const plan::OutputT& output);

/// Replaces the descriptions of each port's parts with one of the whole.
void describe_compounds(const plan::ProgramT& program, std::vector<TensorInfo>& inputs,
                        std::vector<TensorInfo>& outputs);

}  // namespace tenon
