#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "harness.h"

namespace tenon::testing {
namespace {

std::string field(char number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

/// ONNX for `y = Neg(x)`. The two sizes of `x` have one name, so there is a general variant too.
std::string model_with_two_variants() {
  const std::string size = field(1, field(2, "n"));
  const std::string matrix = field(2, field(1, "\x08\x01" + field(2, size + size)));
  const std::string graph = field(1, field(1, "x") + field(2, "y") + field(4, "Neg")) +
                            field(11, field(1, "x") + matrix) + field(12, field(1, "y") + matrix);
  return "\x08\x08" + field(7, graph) + field(8, "\x10\x11");
}

TEST(Interrupt, IsNotTakenForAVariantThatCannotBeImported) {
  const std::string model = model_with_two_variants();
  const auto bytes = std::as_bytes(std::span(model));
  bool is_cancelled = false;
  const InterruptCheck check([&] {
    if (std::exchange(is_cancelled, false)) throw Error("cancelled");
  });
  int imports = 0;
  const auto cancel_after_first_import = [&](const StageEvent& stage) {
    if (stage.name != "import" || ++imports > 1) return;
    is_cancelled = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(150));  // so that the check is due
  };
  const Options options{.on_stage = cancel_after_first_import};
  EXPECT_EQ(error_from([&] { compile(bytes, options); }), "cancelled");

  compile(bytes, options);
  EXPECT_EQ(imports, 3);
}

TEST(Interrupt, AFileThatChangesDuringACompileFailsIt) {
  const std::string path = ::testing::TempDir() + "changing.onnx";
  const std::string model = model_with_two_variants();
  for (const std::string& replacement : {model, std::string()}) {
    std::ofstream(path) << model;
    const auto rewrite = [&](const StageEvent& /*stage*/) { std::ofstream(path) << replacement; };
    EXPECT_EQ(error_from([&] { compile(path, {.on_stage = rewrite}); }),
              path + ": the file has changed while it was being read");
  }
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tenon::testing
