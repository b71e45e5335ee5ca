find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_executable(hub_tool hub_tool.cpp)
target_link_libraries(hub_tool PRIVATE moe_hub)
moe_configure(hub_tool)

moe_test(hub
    SOURCES
        choice_test.cpp conversion_test.cpp download_test.cpp fetch_test.cpp folder_test.cpp hybrid_test.cpp
        other_caches_test.cpp outline_test.cpp safetensors_test.cpp vocabulary_test.cpp
        mock_hub.cpp tiny_checkpoint.cpp
    LINK moe_hub moe_model OpenSSL::Crypto Threads::Threads)
target_compile_definitions(test_hub PRIVATE MOE_HUB_TOOL="$<TARGET_FILE:hub_tool>")
add_dependencies(test_hub hub_tool)
