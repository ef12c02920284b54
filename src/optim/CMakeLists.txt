target_sources(kiln PRIVATE
  clipping.cpp
  muon.cpp
  optimizer_parameters.cpp
  optimizer_state.cpp
  optimizer_step.cpp
  optimizers.cpp
  plateau.cpp
  schedules.cpp
  state_reader.cpp
  weight_average.cpp
)
