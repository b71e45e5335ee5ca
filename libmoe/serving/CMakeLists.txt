moe_library(moe_serving
    SOURCES
        assistant.cpp generation.cpp history.cpp prefix_cache.cpp request.cpp scheduler.cpp shared_model.cpp
        unsupported_fields.cpp
    PUBLIC moe_runtime moe_text)
