target_sources(kiln PRIVATE
  collate.cpp
  epoch.cpp
  loop.cpp
  position.cpp
  prefetcher.cpp
  sampler.cpp
)
