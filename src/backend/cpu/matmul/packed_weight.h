// How the CPU's products use the cache of packed weights. No result may depend on whether a weight was found there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "backend/program.h"
#include "core/function_ref.h"

namespace kiln::detail::cpu {

/// The orders in which kernels pack their weights.
enum class Packing : std::uint8_t { gemm_rows, gemm_panels, convolution_filters, winograd_filters };

/// `weight` as `pack` writes it, if the cache keeps that, and otherwise null. The packed bytes may depend only on the
/// elements of `weight`, on `packing`, and on up to twelve `parameters`, such as the width of a panel.
std::shared_ptr<const std::byte> kept_packing(const Array& weight, Packing packing,
                                              std::initializer_list<std::int64_t> parameters, std::int64_t bytes,
                                              FunctionRef<void(std::byte*)> pack);

}  // namespace kiln::detail::cpu
