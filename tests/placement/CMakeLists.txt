moe_test(placement SOURCES file_test.cpp machine_test.cpp more_hardware_test.cpp planner_test.cpp
    ${PROJECT_SOURCE_DIR}/moe-run/flags/flag_rules.cpp
    LINK moe_placement SUITES real_topologies)
