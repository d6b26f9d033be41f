// What the C interface's two halves, in the runtime and in the compiler, share.
#pragma once

#include <functional>

#include "support/error.h"
#include "tenon/c_api.h"
#include "tenon/runtime.h"

struct tenon_error {  // NOLINT(readability-identifier-naming)
  std::string message;
};

namespace tenon {

/// Made in advance, and never freed.
tenon_error* out_of_memory();

/// Gives what `work` throws as an error, or else null.
template <class Work>
tenon_error* guarded(Work work) {
  try {
    try {
      work();
      return nullptr;
    } catch (const std::runtime_error& error) {
      return new tenon_error{error.what()};
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return new tenon_error{InternalError(error.what()).what()};
    }
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

/// Sets `*handle` to what `make` gives, or else to null. No exception leaves it.
tenon_error* make_handle(tenon_model** handle, const std::function<Model()>& make);

template <class T>
T& required(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is NULL", what);
  return *pointer;
}

template <class T>
std::span<const T> required_array(const T* items, std::size_t count, std::string_view what) {
  return {count == 0 ? items : &required(items, what), count};
}

/// Refuses null.
const char* required_text(const char* text, std::string_view what);

}  // namespace tenon
