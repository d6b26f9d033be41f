// Mistakes that are easy to make in C are errors, and not crashes.
#include "runtime/c_api.h"

#include <optional>

#include "compiler/options.h"
#include "harness.h"

namespace tenon::testing {
namespace {

std::string message_of(tenon_error* error) {
  const std::string message = error == nullptr ? "no error" : tenon_error_message(error);
  tenon_error_free(error);
  return message;
}

TEST(CInterface, RefusesNullWhereThereAreElements) {
  tenon_model* model = nullptr;
  EXPECT_EQ(message_of(tenon_load_bytes(nullptr, 4096, 1, &model)), "the file is NULL");
  ASSERT_EQ(
      make_handle(&model, [] { return compile_text("input %x: f32[n] %y = Neg(%x) output %y"); }),
      nullptr);
  const auto run = [&](tenon_tensors inputs, tenon_tensors out = {}) {
    tenon_results* results = nullptr;
    tenon_error* error = tenon_run(model, inputs, out, &results);
    tenon_results_free(results);
    return message_of(error);
  };
  const int64_t none = 0;
  const int64_t one = 1;
  float value = 2;
  const tenon_tensor whole{"x", TENON_F32, 1, &one, &value};
  const tenon_tensor empty{"x", TENON_F32, 1, &none, nullptr};
  const tenon_tensor no_shape{"x", TENON_F32, 1, nullptr, &value};
  const tenon_tensor no_data{"x", TENON_F32, 1, &one, nullptr};
  const tenon_tensor no_room{"y", TENON_F32, 1, &one, nullptr};
  EXPECT_EQ(run({nullptr, 1}), "a list of tensors is NULL");
  EXPECT_EQ(run({&no_shape, 1}), "a tensor's shape is NULL");
  EXPECT_EQ(run({&no_data, 1}), "input \"x\": its data is null");
  EXPECT_EQ(run({&whole, 1}, {&no_room, 1}), "out \"y\": its data is null");
  EXPECT_EQ(run({&whole, 1}), "no error");
  EXPECT_EQ(run({&empty, 1}), "no error");
  tenon_model_free(model);
}

TEST(CInterface, LetsNoExceptionOut) {
  tenon_model* model = nullptr;
  EXPECT_TRUE(
      contains(message_of(make_handle(&model, [] { return std::optional<Model>().value(); })),
               "internal error"));
  EXPECT_EQ(message_of(make_handle(&model, []() -> Model { throw std::bad_alloc(); })),
            "out of memory");
}

TEST(CInterface, RefusesANumberThatAnOptionCannotHold) {
  EXPECT_EQ(options_from_json(R"({"dims": {"n": 2.0}})").dims.at("n"), 2);
  for (const char* options : {R"({"dims": {"n": 2.5}})", R"({"shards": 4294967297})",
                              R"({"shapes": {"x": [1, 0.5]}})", R"({"opt_level": false})"}) {
    EXPECT_TRUE(contains(error_from([&] { options_from_json(options); }), "cannot be")) << options;
  }
}

}  // namespace
}  // namespace tenon::testing
