moe_library(moe_experts
    SOURCES
        cache.cpp cache_policy.cpp engine.cpp gpu_experts.cpp hand_off.cpp lookahead.cpp pinning.cpp prefill_splitter.cpp replay.cpp
        route_file.cpp staging.cpp store.cpp tokens_by_expert.cpp uploader.cpp watchdog.cpp
    PUBLIC moe_cpu)
