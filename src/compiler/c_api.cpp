#include "runtime/c_api.h"

#include "compiler/options.h"

tenon_error* tenon_compile(const char* path, const char* options, tenon_model** model) {
  return tenon::make_handle(model, [&] {
    return tenon::compile(tenon::required_text(path, "the path"),
                          tenon::options_from_json(options != nullptr ? options : "{}"));
  });
}
