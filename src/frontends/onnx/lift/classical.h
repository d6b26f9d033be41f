// The further families of operators that exports of classical machine learning carry.
#pragma once

#include "frontends/onnx/lifters.h"

namespace tenon::onnx {

void add_support_vector_lifters(Lifters& lifters);
/// Some of these build on the lifters of the default domain, which must be there already.
void add_microsoft_classical_lifters(Lifters& lifters);

}  // namespace tenon::onnx
