#include "compiler/model_paths.h"

#include "compiler/cache.h"
#include "compiler/compile.h"
#include "frontends/language/checkpoint.h"
#include "support/error.h"

namespace tenon {
namespace {

using language::Checkpoint;

/// The cache goes by the files' identity, so a model that it has is neither read nor built.
Model compile_checkpoint(const std::string& path, const Options& options) {
  Checkpoint checkpoint(path);
  const auto compile_anew = [&] {
    Options own = options;
    own.cache = false;
    return compile(std::move(checkpoint).build(Graph(), options.kv_cache), own);
  };
  if (!options.cache) return compile_anew();
  return compile_through_cache([&](Digest& digest) { digest.add(checkpoint.identity()); }, options,
                               compile_anew);
}

}  // namespace

onnx::ModelFile open_model_file(const std::string& path, const Options& options) {
  return Checkpoint::is_at(path) ? Checkpoint(path).build(Graph(), options.kv_cache)
                                 : onnx::ModelFile::open(path);
}

Model compile(const std::string& path, const Options& options) {
  return in_context(path, [&] {
    return Checkpoint::is_at(path) ? compile_checkpoint(path, options)
                                   : compile(onnx::ModelFile::open(path), options);
  });
}

}  // namespace tenon
