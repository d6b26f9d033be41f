#include "cli/job.h"

#include "cli/report_json.h"

namespace tenon {

void Job::check(const Model& model) const {
  if (world_ != nullptr && !report_of(model).contains("ranks")) require_ranks(1, world_->size());
}

}  // namespace tenon
