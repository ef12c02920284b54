// The tables of operators, one for each family.
#pragma once

#include <span>

#include "onnx/runtime/operator.h"

namespace kiln::onnx {

using Family = std::span<const Operator>;

Family activation_operators();
Family arithmetic_operators();
Family attention_operators();
Family bit_packing_operators();
Family block_quantization_operators();
Family cast_operators();
Family column_operators();
Family contrib_attention_operators();
Family control_flow_operators();
Family convolution_operators();
Family creation_operators();
Family detection_operators();
Family feature_operators();
Family grid_operators();
Family indexing_operators();
Family integer_product_operators();
Family linear_attention_operators();
Family layer_norm_operators();
Family logic_operators();
Family loss_operators();
Family normalization_operators();
Family optimizer_step_operators();
Family padding_operators();
Family pattern_operators();
Family pooling_operators();
Family product_operators();
Family qlinear_operators();
Family quantization_operators();
Family random_operators();
Family rearranging_operators();
Family recurrent_operators();
Family reduction_operators();
Family region_operators();
Family resampling_operators();
Family scan_operators();
Family scatter_operators();
Family sequence_operators();
Family shape_operators();
Family signal_operators();
Family slicing_operators();
Family sorting_operators();

}  // namespace kiln::onnx
