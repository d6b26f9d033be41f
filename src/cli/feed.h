// The inputs of a run, with their memory.
#pragma once

#include "tenon/runtime.h"

namespace tenon {

/// An empty optional, a tensor or a sequence.
using InputValue = std::variant<std::monostate, Tensor, std::vector<Tensor>>;
using Feed = std::map<std::string, InputValue>;

inline Views views_of(const Feed& feed) {
  Views views;
  for (const auto& [name, value] : feed) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) views[name] = tensor->view();
    if (const auto* items = std::get_if<std::vector<Tensor>>(&value)) {
      auto& item_views = views[name].emplace<std::vector<TensorView>>();
      for (const Tensor& item : *items) item_views.push_back(item.view());
    }
  }
  return views;
}

}  // namespace tenon
