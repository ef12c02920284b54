target_sources(kiln PRIVATE
)
