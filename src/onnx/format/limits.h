// What an ONNX file may ask of its reader. Each limit is far above what real models need; docs/onnx.md lists them.
#pragma once

#include <cstdint>

namespace kiln::onnx {

/// The latest operator set of the default domain whose definitions Kiln follows.
inline constexpr std::int64_t latest_opset = 29;

/// Graphs within graphs, functions that call functions, and types within types.
inline constexpr int max_nesting = 32;

/// The nodes of a model, with each call of a function written out. The same bound holds for its values.
inline constexpr std::size_t max_nodes = 1'000'000;

}  // namespace kiln::onnx
