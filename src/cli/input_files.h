// What `--input` and `--const` name: .npy, .npz and .pb files, and ONNX's folders of test data.
#pragma once

#include "cli/feed.h"

namespace tenon {

/// Each argument is NAME=FILE, or a file or folder that says itself which inputs it is for.
Feed read_inputs(const Model& model, const std::vector<std::string>& arguments);

/// Each argument is NAME=FILE.
std::map<std::string, Tensor> read_constants(const std::vector<std::string>& arguments);

/// All that such an argument may mean as a path, since a name and a path may both have a = in them.
std::vector<std::string> possible_paths(const std::string& argument);

}  // namespace tenon
