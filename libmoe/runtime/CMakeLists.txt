# Both call the GPU backend, which each program links after them, so that the tests can put the emulated one there.

# The part that moe::experts needs.
moe_library(moe_planning SOURCES drafters.cpp measurements.cpp plan_inputs.cpp PUBLIC moe_model moe_hardware)
target_compile_options(moe_planning PRIVATE -O1) # Nothing in this folder is hot.

if(MOE_MODELS)
    moe_library(moe_runtime SOURCES loaded_model.cpp stored_measurements.cpp
        PUBLIC moe_planning moe_hub PRIVATE ${CMAKE_DL_LIBS})
    target_compile_definitions(moe_runtime PRIVATE MOE_VERSION="${PROJECT_VERSION}")
    target_compile_options(moe_runtime PRIVATE -O1)
    moe_needs(moe_runtime ${CMAKE_DL_LIBS})
endif()
