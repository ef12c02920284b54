#include "backend/gpu/drivers/cublas.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "backend/gpu/drivers/toolkit.h"
#include "core/dtype/dtype.h"
#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

struct CublasLt {
  SharedLibrary library = toolkit_library("cublasLt");
  KILN_IMPORT(create, cublasLtCreate);
  KILN_IMPORT(status_text, cublasLtGetStatusString);
  KILN_IMPORT(create_product, cublasLtMatmulDescCreate);
  KILN_IMPORT(destroy_product, cublasLtMatmulDescDestroy);
  KILN_IMPORT(set_product, cublasLtMatmulDescSetAttribute);
  KILN_IMPORT(create_layout, cublasLtMatrixLayoutCreate);
  KILN_IMPORT(destroy_layout, cublasLtMatrixLayoutDestroy);
  KILN_IMPORT(set_layout, cublasLtMatrixLayoutSetAttribute);
  KILN_IMPORT(create_preference, cublasLtMatmulPreferenceCreate);
  KILN_IMPORT(destroy_preference, cublasLtMatmulPreferenceDestroy);
  KILN_IMPORT(set_preference, cublasLtMatmulPreferenceSetAttribute);
  KILN_IMPORT(choose, cublasLtMatmulAlgoGetHeuristic);
  KILN_IMPORT(multiply, cublasLtMatmul);
};

const CublasLt& cublas() {
  static const auto* const functions = new CublasLt;
  return *functions;
}

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<MemoryError>("cuBLASLt: {}", cublas().status_text(status));
  if (status != CUBLAS_STATUS_SUCCESS) fail<DeviceError>("cuBLASLt: {}", cublas().status_text(status));
}

/// The library allocates its descriptors, since their sizes differ between its versions.
template <class Opaque>
using Descriptor = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

template <class Opaque, class... Parameters, class... Arguments>
Descriptor<Opaque> new_descriptor(cublasStatus_t (*create)(Opaque**, Parameters...), cublasStatus_t (*destroy)(Opaque*),
                                  Arguments... arguments) {
  Opaque* descriptor = nullptr;
  check_cublas(create(&descriptor, static_cast<Parameters>(arguments)...));
  return {descriptor, destroy};
}

/// One side of a column-major product, which is `rows` by `columns` once it has been transposed if need be.
struct CublasMatrix {
  CublasMatrix(const Gemm& gemm, const Gemm::Operand& x, std::int64_t rows, std::int64_t columns)
      : layout(new_descriptor(cublas().create_layout, cublas().destroy_layout,
                              gemm.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_64F, x.transposed ? columns : rows,
                              x.transposed ? rows : columns, x.line_stride)),
        operation(x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) {
    const auto batch = static_cast<std::int32_t>(gemm.batch);
    check_cublas(cublas().set_layout(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    check_cublas(cublas().set_layout(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &x.matrix_stride,
                                     sizeof x.matrix_stride));
    const auto bits = static_cast<std::uint32_t>(
        reinterpret_cast<std::uintptr_t>(x.first) |
        static_cast<std::uintptr_t>((x.line_stride | x.matrix_stride) * element_size(gemm.dtype)) | 256U);
    alignment = bits & -bits;
  }

  Descriptor<cublasLtMatrixLayoutOpaque_t> layout;
  std::int32_t operation;
  std::uint32_t alignment;
};

}  // namespace

CublasProducts::CublasProducts(std::byte* workspace) : workspace_(workspace) {
  check_cublas(cublas().create(&handle_));
}

// A row-major matrix is its column-major transpose, so this computes the transpose of the result from b and a.
void CublasProducts::multiply(const Gemm& gemm) const {
  CublasMatrix left(gemm, gemm.b, gemm.columns, gemm.depth);
  CublasMatrix right(gemm, gemm.a, gemm.depth, gemm.rows);
  CublasMatrix result(gemm, {gemm.out, false, gemm.columns, gemm.rows * gemm.columns}, gemm.columns, gemm.rows);

  // The plain kind keeps all the digits of f32. The other lets the library round the operands for its tensor cores.
  const bool is_f32 = gemm.dtype == DType::f32;
  const bool may_round = is_f32 && gemm.precision == Precision::bf16;
  const cublasComputeType_t of_f32 = may_round ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F;
  const auto product = new_descriptor(cublas().create_product, cublas().destroy_product,
                                      is_f32 ? of_f32 : CUBLAS_COMPUTE_64F, is_f32 ? CUDA_R_32F : CUDA_R_64F);
  check_cublas(
      cublas().set_product(product.get(), CUBLASLT_MATMUL_DESC_TRANSA, &left.operation, sizeof left.operation));
  check_cublas(
      cublas().set_product(product.get(), CUBLASLT_MATMUL_DESC_TRANSB, &right.operation, sizeof right.operation));

  const auto preference = new_descriptor(cublas().create_preference, cublas().destroy_preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
    check_cublas(cublas().set_preference(preference.get(), what, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  const cublasStatus_t status =
      cublas().choose(handle_, product.get(), left.layout.get(), right.layout.get(), result.layout.get(),
                      result.layout.get(), preference.get(), 1, &choice, &found);
  if (may_round && found == 0) {
    Gemm exact = gemm;  // Cards before Ampere have no bf16.
    exact.precision = Precision::full;
    return multiply(exact);
  }
  check_cublas(status);
  if (found == 0) fail<DeviceError>("cuBLASLt: it has no kernel for {} x {} x {}", gemm.rows, gemm.depth, gemm.columns);

  const auto launch = [&](auto one, auto zero) {
    check_cublas(cublas().multiply(handle_, product.get(), &one, gemm.b.first, left.layout.get(), gemm.a.first,
                                   right.layout.get(), &zero, gemm.out, result.layout.get(), gemm.out,
                                   result.layout.get(), &choice.algo, workspace_, workspace_bytes, nullptr));
  };
  is_f32 ? launch(1.0F, 0.0F) : launch(1.0, 0.0);
}

}  // namespace kiln::detail::gpu
