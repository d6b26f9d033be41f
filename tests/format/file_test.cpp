#include <algorithm>
#include <cstring>

#include "harness.h"
#include "support/mapping.h"
#include "support/tensor_data.h"

namespace tenon::testing {
namespace {

TEST(File, IsRefusedIfItsPlanHasAnotherSchema) {
  const std::string path = ::testing::TempDir() + "other_schema.tenon";
  compile_text("input %x: f32[2] %y = Neg(%x) output %y").save(path);
  const Mapping file = Mapping::copy_of(Mapping::of_file(path).bytes());
  std::remove(path.c_str());

  // The schema's hash is the header's last field, and the header's checksum is its second.
  const std::span<std::byte> header = file.bytes().first(4096).subspan(16);
  *std::find_if(header.rbegin(), header.rend(), [](std::byte b) { return b != std::byte{}; }) ^=
      std::byte{1};
  const std::uint64_t checksum = hash_bytes(header);
  std::memcpy(file.data() + 8, &checksum, sizeof checksum);
  EXPECT_TRUE(contains(error_from([&] { load(file.bytes()); }), "compile it again"));
}

}  // namespace
}  // namespace tenon::testing
