#include "runtime/loaded_file.h"

#include <algorithm>

#include "runtime/cpu/job_board.h"
#include "support/error.h"
#include "support/host.h"

namespace tenon {

LoadedFile::LoadedFile(ModelImage bytes, Checksums checksums, int requested_threads,
                       std::vector<std::string> plugins)
    : image(std::move(bytes)),
      threads(
          std::min(requested_threads == 0 ? available_cpus() : requested_threads, max_team_size)),
      has_default_threads(requested_threads == 0),
      checksums(checksums),
      plugins(std::move(plugins)) {
  if (threads < 0) fail("threads must not be negative");
  contents = image.read_contents(checksums, threads);
  choice = choose_target(contents.targets);
  if (!choice.incompatibility.empty()) return;
  // A copy, since the file may lie on a mount from which nothing can be executed.
  const FileVersion version = image.begin_reading();
  code = Mapping::copy_of(choice.target->code);
  image.end_reading(version);
  if (choice.location.is_host()) code.make_executable();
}

}  // namespace tenon
