target_sources(kiln PRIVATE
  contraction.cpp
  contraction_order.cpp
  contracts.cpp
  contracts_values.cpp
  einsum.cpp
  pattern.cpp
  pattern_cache.cpp
  pattern_solver.cpp
  rearrange.cpp
  regroup.cpp
)
