#include "cli/job.h"

#include "cli/report_json.h"

namespace tenon {

void Job::admit(const Model& model) {
  if (report_of(model).contains("ranks")) {
    world_ = &World::join();
  } else if (world_ != nullptr) {
    require_ranks(1, world_->size());
  }
}

}  // namespace tenon
