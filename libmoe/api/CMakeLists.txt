# The C API's code leaves the GPU backend out, so that the tests can link it to the emulated one.
function(moe_api name)
    cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
    add_library(${name} OBJECT ${arg_SOURCES})
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
    target_compile_definitions(${name} PRIVATE MOE_VERSION="${PROJECT_VERSION}")
    target_link_libraries(${name} PUBLIC ${arg_LINK})
    moe_configure(${name})
    moe_unity(${name})
endfunction()

moe_api(moe_api_experts
    SOURCES boundary.cpp common.cpp expert_plan.cpp expert_service.cpp experts.cpp gpu_port.cpp held_layer.cpp
        placement.cpp planning.cpp
    LINK moe_planning)
set(parts moe_api_experts moe_planning moe_model moe_hardware moe_experts moe_gguf moe_placement moe_gpu moe_cpu moe_core)
moe_public_library(experts FILE moe-experts PARTS ${parts})

if(MOE_MODELS)
    moe_api(moe_api_model SOURCES answer.cpp model.cpp saved_sequence.cpp text.cpp LINK moe_api_experts moe_serving)
    moe_public_library(moe FILE moe PARTS moe_api_model moe_serving moe_runtime moe_hub moe_text moe_json ${parts})
endif()
