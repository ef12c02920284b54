#include "kiln/nn/activations.h"

#include "nn/layers/weights.h"

namespace kiln::nn {

PReLU::PReLU(detail::Size slopes, double initial) : weight(detail::constant_leaf("PReLU", {slopes}, initial).as<1>()) {}

}  // namespace kiln::nn
