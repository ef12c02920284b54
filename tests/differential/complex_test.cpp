// Complex operations, as functions of the parts: KILN_Z is a + ib, KILN_W is c + id, and a result is its pairs.
#include "differential/harness.h"
#include "kiln/kiln.h"

namespace kiln::differential {
namespace {

template <class Result>
auto parts_of_result(const Result& z) {
  if constexpr (std::same_as<Result, at::Tensor>) {
    return at::view_as_real(z.resolve_conj());
  } else {
    return as_real(z);
  }
}

AnyTensor joined_parts(const Dynamic<Float>& re, const Dynamic<Float>& im) { return make_complex(re, im); }
at::Tensor joined_parts(const at::Tensor& re, const at::Tensor& im) { return at::complex(re, im); }

const Options in_two_precisions = {
    .dtypes = {DType::f32, DType::f64},
    .max_n = 1000,
    .no_specials = "libtorch and NumPy differ at infinities, which tests/ops/complex checks"};

#define KILN_Z joined_parts(a, b)
#define KILN_W joined_parts(c, d)
#define KILN_COMPLEX(ours, theirs) FLOAT(parts_of_result(ours)), ATEN(parts_of_result(theirs)), in_two_precisions
#define KILN_FUNCTION(name) {#name, {values(n, 3), values(n, 3)}, KILN_COMPLEX(name(KILN_Z), at::name(KILN_Z))}

// clang-format off
const Table complex_lines("Complex", {
  KILN_FUNCTION(square), KILN_FUNCTION(sqrt), KILN_FUNCTION(rsqrt), KILN_FUNCTION(reciprocal), KILN_FUNCTION(conj),
  KILN_FUNCTION(exp), KILN_FUNCTION(expm1), KILN_FUNCTION(log), KILN_FUNCTION(log1p), KILN_FUNCTION(log10),
  KILN_FUNCTION(sin), KILN_FUNCTION(cos), KILN_FUNCTION(tan), KILN_FUNCTION(tanh), KILN_FUNCTION(asin),
  KILN_FUNCTION(atan), KILN_FUNCTION(acosh),
  {"sign", {values(n, 3), values(n, 3)}, KILN_COMPLEX(sign(KILN_Z), at::sgn(KILN_Z))},
  {"abs_angle", {values(n), values(n)}, FLOAT(abs(KILN_Z), angle(KILN_Z)), ATEN(at::abs(KILN_Z), at::angle(KILN_Z)), in_two_precisions},
  {"polar", {values(n).positive(), values(n)}, KILN_COMPLEX(polar(a, b), at::polar(a, b))},
  {"multiply", {values(n, 3), values(n, 3), values(3), values(3)}, KILN_COMPLEX(KILN_Z * KILN_W, KILN_Z * KILN_W)},
  {"divide", {values(n, 3), values(n, 3), values(3), values(3)}, KILN_COMPLEX(KILN_Z / KILN_W, KILN_Z / KILN_W)},
  {"pow", {values(n), values(n), values(n).unit(), values(n).unit()}, KILN_COMPLEX(pow(KILN_Z, KILN_W), at::pow(KILN_Z, KILN_W))},
  {"matmul", {values(2, n, 3), values(2, n, 3), values(3, 4), values(3, 4)}, KILN_COMPLEX(matmul(KILN_Z, KILN_W), at::matmul(KILN_Z, KILN_W))},
  {"cumprod", {values(n, 3), values(n, 3)}, KILN_COMPLEX(cumprod(KILN_Z, 1), at::cumprod(KILN_Z, 1))},
  {"var", {values(n, 3), values(n, 3)}, FLOAT(var(KILN_Z, 1)), ATEN(at::var(KILN_Z, at::IntArrayRef{1}, false)), in_two_precisions},
  {"norm", {values(n, 3), values(n, 3)}, FLOAT(norm(KILN_Z, 1)), ATEN(at::linalg_vector_norm(KILN_Z, 2, 1)), in_two_precisions},
});
// clang-format on

#undef KILN_Z
#undef KILN_W
#undef KILN_COMPLEX
#undef KILN_FUNCTION

}  // namespace
}  // namespace kiln::differential
