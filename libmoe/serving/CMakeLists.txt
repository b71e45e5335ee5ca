moe_library(moe_serving SOURCES generation.cpp history.cpp prefix_cache.cpp scheduler.cpp PUBLIC moe_model moe_text)
