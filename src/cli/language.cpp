#include "cli/language.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <vector>

#include "support/error.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

/// Its first line names the Python of this installation, and a script does not import from the
/// current directory.
std::string script_path() {
  // auditwheel moves this program away from the script, and leaves a launcher that passes its own
  // path as the first argument.
  const fs::path started_as = program_invocation_name;
  return fs::weakly_canonical(started_as.has_parent_path() ? started_as : "/proc/self/exe")
      .replace_filename("tenon-language");
}

[[noreturn]] void refuse_to_start(std::string_view what, const std::string& script, int error) {
  fail("{} needs Tenon's Python package, which pip installs with this command; cannot run {}: {}",
       what, script, std::strerror(error));
}

std::string repository_of(const std::string& model) {
  return model.substr(0, model.find_first_of("@:"));
}

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(descriptor, block.data(), block.size())) > 0;)
    text.append(block.data(), count);
  return text;
}

}  // namespace

void become_language_script(std::span<char* const> arguments) {
  std::string script = script_path();
  std::vector<char*> line{script.data()};
  line.insert(line.end(), arguments.begin(), arguments.end());
  line.push_back(nullptr);
  execv(script.c_str(), line.data());
  const int error = errno;
  refuse_to_start(fmt::format("`tenon {}`", arguments[0]), script, error);
}

bool is_hub_name(const std::string& model) {
  const std::string repository = repository_of(model);
  const auto is_its_ending = [&](const char* ending) { return repository.ends_with(ending); };
  constexpr std::array file_endings{"/", ".onnx", ".gguf", ".tenon", ".safetensors"};
  std::error_code absent;
  return std::ranges::count(repository, '/') == 1 && std::isalnum(repository[0] & 0xff) != 0 &&
         repository.find('=') == std::string::npos &&
         std::ranges::none_of(file_endings, is_its_ending) && !fs::exists(model, absent);
}

std::string short_hub_name(const std::string& model) {
  return fs::path(repository_of(model)).filename();
}

std::string fetch_from_hub(const std::string& model) {
  std::array<std::string, 3> words{script_path(), "fetch", model};
  const std::array<char*, 4> line{words[0].data(), words[1].data(), words[2].data(), nullptr};
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, line[0], &actions, nullptr, line.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string path = read_to_end(ends[0]);
  close(ends[0]);
  if (error != 0) refuse_to_start(model + " is no file, and the hub", words[0], error);
  waitpid(child, nullptr, 0);
  if (path.empty()) fail("{}: nothing was compiled", model);  // the script has said why
  return path;
}

}  // namespace tenon
