// Matrices for the tests of linalg, and checks of residuals.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <functional>

#include "kiln/kiln.h"
#include "kiln/linalg.h"
#include "support/data.h"

namespace kiln::test {

inline constexpr std::array matrix_dtypes = {DType::f32, DType::f64, DType::c64, DType::c128};

/// Elements from -1 to 1, in each part if `dtype` is complex.
AnyTensor random_matrices(const Shape& shape, DType dtype = DType::f64, std::uint64_t seed = 1);

/// An [m, n] matrix with these singular values, and random vectors.
AnyTensor with_singular_values(const Values& values, std::int64_t m, std::int64_t n, DType dtype = DType::f64);

AnyTensor f64_matrices(const Values& values, const Shape& shape);
AnyTensor identity_matrix(std::int64_t n, DType dtype = DType::f64);
AnyTensor adjoint_of(const AnyTensor& a);
AnyTensor hermitian_part(const AnyTensor& a);

double epsilon_for(const AnyTensor& x);
double largest_entry(const AnyTensor& x);

/// Each element is within `epsilons` machine epsilons of `scale`. `expected` broadcasts.
void expect_residual(const AnyTensor& x, const AnyTensor& expected, double epsilons, double scale = 1,
                     Where where = Where::current());

using MatrixFunction = std::function<AnyTensor(const AnyTensor&)>;

/// The gradient of the sum of `function(a)`, weighted by random numbers.
AnyTensor weighted_gradient(const MatrixFunction& function, const AnyTensor& a, const BackwardOptions& options = {});

/// Compares the gradients, their gradients, and a derivative in forward mode with finite differences.
void expect_derivatives(const MatrixFunction& function, const AnyTensor& a, Where where = Where::current());

}  // namespace kiln::test
