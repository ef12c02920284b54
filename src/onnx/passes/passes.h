// The steps from the messages of a file to a model that runs, in their order.
#pragma once

#include "onnx/format/messages.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

/// Numbers the values, writes out the functions, sorts the nodes and reads the tensors. Every stored value is a buffer
/// if it is an initializer, and else a constant. Throws `FileError` for a graph that is not valid, and with all that
/// Kiln lacks.
Model build(const ModelProto& file);

/// Decides which stored values are parameters, buffers and constants. That depends on the file alone, so the names in a
/// model's state do not depend on what is optimized. It numbers the names that repeat.
void assign_roles(Model& model);

/// Makes one quantized tensor of the codes, scales and zero points of each weight that Kiln's kernels can multiply by.
void pack_quantized_weights(Model& model);

/// Tells each node that gives codes what to do if its input is tracked.
void trace_code_gradients(Model& model);

/// Runs the nodes that read only small constants.
void fold_constants(Model& model);

/// Makes one of equal small constants, and of the nodes of a graph that do the same to the same inputs, unless they are
/// random or hold graphs. It also removes Identity.
void merge_duplicates(Model& model);

/// Replaces what exporters write for norms, GELU, attention and the like by Kiln's own operations.
void replace_patterns(Model& model);

/// Removes the nodes that no output depends on, and the constants that nothing reads.
void remove_dead_code(Model& model);

/// Fills in `last_uses` and `may_take`. A model cannot run without them.
void find_last_uses(Model& model);

}  // namespace kiln::onnx
