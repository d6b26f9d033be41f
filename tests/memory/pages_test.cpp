// Ways round the check of a page table, each of which the plan's checker must find.
#include "harness.h"
#include "memory/checker/checker.h"

namespace tenon::testing {
namespace {

/// What the checker says of attention with these operands after its queries.
std::string complaint(const std::string& operands, const std::string& more = "") {
  const IrGraph graph = graph_from(R"(
    input %q: f32[n,2,8]  input %new: f32[n,1,8]
    input %sequences: i64[n]  input %positions: i64[n]  input %unchecked: i64[n,4]
    input %table: i64[3,4]  input %other_table: i64[3,4]
    input %old_k: f32[9,1,8,16]  input %old_v: f32[9,1,16,8]  input %small: f32[5,1,16,8]
    %at = PlaceRows(%sequences, %positions, %table) {pages = 9, slots = 16, window = 0}
    %k = WritePages(%old_k, %at, %new) {slot_axis = 3}
    %v = WritePages(%old_v, %at, %new) {slot_axis = 2}
    )" + more + "\n%y, %totals, %shifts = PagedAttention(%q, " +
                                   operands + "\noutput %y");
  return error_from([&] { check_pages(graph); });
}

TEST(PlantedFaultsInPages, ACheckedTableIsAccepted) {
  EXPECT_EQ(complaint("%at, %table, %k, %v)"), "no error");
}

TEST(PlantedFaultsInPages, PlacesThatNothingCheckedAreCaught) {
  EXPECT_TRUE(contains(complaint("%unchecked, %table, %k, %v)"), "nothing has checked"));
  EXPECT_TRUE(contains(
      complaint("%at, %table, %k, %v)", "%w = WritePages(%v, %unchecked, %new) {slot_axis = 2}"),
      "nothing has checked"));
}

TEST(PlantedFaultsInPages, AnotherTableOrWindowIsCaught) {
  EXPECT_TRUE(contains(complaint("%at, %other_table, %k, %v)"), "other pages"));
  EXPECT_TRUE(contains(complaint("%at, %table, %k, %v) {window = 7}"), "other pages"));
}

TEST(PlantedFaultsInPages, ASmallerPoolIsCaught) {
  EXPECT_TRUE(contains(
      complaint("%at, %table, %k, %v)", "%w = WritePages(%small, %at, %new) {slot_axis = 2}"),
      "another size"));
}

TEST(PlantedFaultsInPages, APoolWithoutTheNewRowsIsCaught) {
  EXPECT_TRUE(contains(complaint("%at, %table, %k, %old_v)"), "an earlier sequence"));
}

}  // namespace
}  // namespace tenon::testing
