target_sources(kiln PRIVATE
  init.cpp
  layers/activations.cpp
  layers/convolution.cpp
  layers/dropout.cpp
  layers/embedding.cpp
  layers/linear.cpp
  layers/normalization.cpp
  layers/sequential.cpp
  lora.cpp
  module.cpp
  parameters.cpp
  slots.cpp
  state_dict.cpp
  summary.cpp
)
