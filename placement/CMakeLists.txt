pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
find_package(tomlplusplus REQUIRED)

moe_library(moe_placement
    SOURCES
        alternation.cpp bottlenecks.cpp cost_model.cpp demands.cpp gpu_choice.cpp gpu_layout.cpp gpu_presets.cpp machine.cpp
        node_layout.cpp notation.cpp placement_reader.cpp placement_writer.cpp plan.cpp planner.cpp system_files.cpp
    PUBLIC moe_core
    PRIVATE PkgConfig::hwloc tomlplusplus::tomlplusplus)
moe_needs(moe_placement ${hwloc_LINK_LIBRARIES} tomlplusplus::tomlplusplus)
# A plan takes milliseconds, and the parsers are slow to optimise.
target_compile_options(moe_placement PRIVATE -O1)
