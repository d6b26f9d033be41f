// What the C interface's two halves, in the runtime and in the compiler, share.
#pragma once

#include <functional>

#include "tenon/c_api.h"
#include "tenon/runtime.h"

namespace tenon {

/// Sets `*handle` to what `make` gives, or else to null. No exception leaves it.
tenon_error* make_handle(tenon_model** handle, const std::function<Model()>& make);

/// Refuses null.
const char* required_text(const char* text, std::string_view what);

}  // namespace tenon
