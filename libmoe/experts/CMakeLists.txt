moe_library(moe_experts
    SOURCES engine.cpp card.cpp store.cpp cache.cpp cache_policy.cpp hand_off.cpp pinning.cpp prompt_scheduler.cpp
        staging.cpp uploader.cpp visits.cpp watchdog.cpp replay.cpp route_file.cpp
    PUBLIC moe_cpu)
