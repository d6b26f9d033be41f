#include <cstring>

#include "harness.h"
#include "support/mapping.h"
#include "support/tensor_data.h"

namespace tenon::testing {
namespace {

TEST(File, IsRefusedIfItsFormatIsNewer) {
  const Mapping file =
      Mapping::copy_of(compile_text("input %x: f32[2] %y = Neg(%x) output %y").bytes());
  file.data()[16] = std::byte{4};
  const std::uint64_t checksum = hash_bytes(file.bytes().first(4096).subspan(16));
  std::memcpy(file.data() + 8, &checksum, sizeof checksum);
  EXPECT_EQ(error_from([&] { load(file.bytes()); }),
            "the .tenon file has format version 4, which is newer than this Tenon's 3");
}

}  // namespace
}  // namespace tenon::testing
