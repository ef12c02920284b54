target_sources(kiln PRIVATE
  contracts.cpp
  contracts_values.cpp
)
