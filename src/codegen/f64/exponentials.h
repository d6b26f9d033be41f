// exp and log in double precision, and the functions that follow from them.
#pragma once

#include "codegen/kernel_builder.h"

namespace tenon::f64 {

Val exp(const Val& x);
Val expm1(const Val& x);
Val sigmoid(const Val& x);
Val log(const Val& x);
Val log1p(const Val& x);
/// Exact wherever the true power is representable.
Val pow(const Val& x, const Val& y);
/// C's `pow` in either precision, given exp(y * log |x|).
Val signed_power(const Val& x, const Val& y, const Val& of_magnitude);

Val sinh(const Val& x);
Val cosh(const Val& x);
Val tanh(const Val& x);
Val asinh(const Val& x);
Val acosh(const Val& x);
Val atanh(const Val& x);

}  // namespace tenon::f64
