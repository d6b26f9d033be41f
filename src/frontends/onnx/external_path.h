// Where a model's external data may lie. A model is untrusted, so it may name only its own files.
#pragma once

#include <filesystem>

namespace tenon::onnx {

/// The file that `location` means, with all links resolved. It must lie under the folder of
/// `model`, or under the one that a link at `model` leads to. In a snapshot of the Hugging Face
/// cache, a link in the model's folder may also lead to one of the cache's blobs.
std::filesystem::path external_path(const std::filesystem::path& model,
                                    const std::filesystem::path& location);

}  // namespace tenon::onnx
