#include "cli/job.h"

#include <nlohmann/json.hpp>

namespace tenon {

void Job::check(const Model& model) const {
  if (world_ != nullptr && !nlohmann::json::parse(model.report()).contains("ranks"))
    require_ranks(1, world_->size());
}

}  // namespace tenon
