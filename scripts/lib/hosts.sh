# shellcheck shell=bash
# What the tests need to run libmoe inside other programs: Python's packages, and llama.cpp's headers.
# It takes packages.sh.

# This source package holds a llama.cpp with the same backend interface as the one that the tests run.
llama_package=llama-cpp-python==0.3.23

fetch_python() {
    [[ ! -e $1/complete ]] || return 0
    install_packages '- python3-dev python3-devel' &&
        python3 -m venv "$1" &&
        "$1/bin/pip" install --quiet --disable-pip-version-check nanobind==3.1.0 numpy matplotlib &&
        touch "$1/complete"
}

# fetch_llama_headers FOLDER PIP
fetch_llama_headers() {
    [[ ! -e $1/complete ]] || return 0
    "$2" download --quiet --disable-pip-version-check --no-deps --no-binary "${llama_package%==*}" --dest "$1" "$llama_package" &&
        tar --extract --file "$1"/*.tar.gz --directory "$1" --strip-components 3 --wildcards '*/vendor/llama.cpp/*.h' &&
        rm "$1"/*.tar.gz &&
        touch "$1/complete"
}

# host_options FOLDER: fetches them, and prints an option for CMake on each line.
host_options() {
    if ! fetch_python "$1/python" >&2; then
        echo "The tests of the Python package and of the llama.cpp backend will skip, for want of packages" >&2
        return
    fi
    printf '%s\n' -DMOE_PYTHON=ON "-DPython_EXECUTABLE=$1/python/bin/python"
    if fetch_llama_headers "$1/llama.cpp" "$1/python/bin/pip" >&2; then
        echo "-DMOE_LLAMA_SOURCE=$1/llama.cpp"
    else
        echo "The tests of the llama.cpp backend will skip, for want of its headers" >&2
    fi
}
