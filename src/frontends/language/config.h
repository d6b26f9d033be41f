// From the config.json of transformers 4 or 5, and the tensors of its folder, to a description.
#pragma once

#include "frontends/language/decoder.h"
#include "frontends/language/settings.h"

namespace tenon::language {

/// Refuses an architecture, a setting or a tensor that it does not know.
Decoder decoder_of_config(Settings config, Weights& weights);

/// Those that any architecture may have, and that are about training, sampling or the file.
void ignore_common_settings(Settings& config);
/// Refuses a model that was saved from another class, such as one that classifies.
void check_classes(Settings& config, std::initializer_list<std::string_view> allowed);

}  // namespace tenon::language
