target_sources(kiln PRIVATE
  optimizer_state.cpp
  optimizers.cpp
)
