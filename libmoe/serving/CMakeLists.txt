moe_library(moe_serving
    SOURCES
        assistant.cpp embedding.cpp generation.cpp history.cpp hosted_model.cpp model_pool.cpp prefix_cache.cpp
        prefix_store.cpp request.cpp scheduler.cpp shared_model.cpp turns.cpp unsupported_fields.cpp
    PUBLIC moe_runtime moe_text)
