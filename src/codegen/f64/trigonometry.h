// The circular functions and their inverses in double precision, for arguments of any size.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon::f64 {

Val sin(const Val& x);
Val cos(const Val& x);
Val tan(const Val& x);
Val asin(const Val& x);
Val acos(const Val& x);
Val atan(const Val& x);

}  // namespace tenon::f64
