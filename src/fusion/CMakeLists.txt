target_sources(kiln PRIVATE
  defer.cpp
  evaluate.cpp
  expression.cpp
  lowering.cpp
  reduce.cpp
  sharing.cpp
)
