# shellcheck shell=bash
# The system packages that the project needs, and their installation.

# What the tests and linters download is kept here, outside the checkout, so that all builds share it.
# shellcheck disable=SC2034
kept=${XDG_CACHE_HOME:-$HOME/.cache}/libmoe-tests

# Each line has a command that makes the package unnecessary (or -), its name for apt, and its name for dnf.
build_packages='
c++         g++                   gcc-c++
cmake       cmake                 cmake
ninja       ninja-build           ninja-build
pkg-config  pkg-config            pkgconf-pkg-config
python3     python3               python3
-           ca-certificates       ca-certificates
-           doctest-dev           doctest-devel
-           libboost-dev          boost-devel
-           libcurl4-openssl-dev  libcurl-devel
-           libedit-dev           libedit-devel
-           libfmt-dev            fmt-devel
-           libhwloc-dev          hwloc-devel
-           libjs-marked
-           libnuma-dev           numactl-devel
-           libpcre2-dev          pcre2-devel
-           libssl-dev            openssl-devel
-           libtbb-dev            tbb-devel
-           libtomlplusplus-dev   tomlplusplus-devel
-           libutf8proc-dev       utf8proc-devel
-           libxsimd-dev          xsimd-devel
-           nlohmann-json3-dev    json-devel
-           python3-jinja2        python3-jinja2
-           python3-venv          python3
'

package_manager() {
    if command -v apt-get >/dev/null; then
        echo apt
    elif command -v dnf >/dev/null; then
        echo dnf
    fi
}

is_installed() {
    case $1 in
    apt) [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$2" 2>/dev/null) =~ (^|[[:space:]])installed ]] ;;
    dnf) rpm --query --whatprovides "$2" >/dev/null ;;
    *) false ;;
    esac
}

# missing_packages MANAGER TABLE
missing_packages() {
    local command apt_name dnf_name name
    while read -r command apt_name dnf_name; do
        name=$apt_name
        [[ $1 != dnf ]] || name=$dnf_name
        if [[ -n $name ]] && ! command -v -- "$command" >/dev/null && ! is_installed "$1" "$name"; then
            echo "$name"
        fi
    done <<<"$2"
}

# install_packages TABLE. With neither apt nor dnf it does nothing, since it cannot tell what is missing.
install_packages() {
    local manager missing as_root=()
    manager=$(package_manager)
    mapfile -t missing < <(missing_packages "$manager" "$1")
    if [[ -z $manager || ${#missing[@]} -eq 0 ]]; then
        return
    fi
    if [[ $(id -u) -eq 0 ]]; then
        echo "Installing ${missing[*]}" >&2
    elif command -v sudo >/dev/null; then
        echo "Using sudo to install ${missing[*]}" >&2
        as_root=(sudo)
    else
        echo "Packages are missing, and there is no sudo. As root, run: $manager install ${missing[*]}" >&2
        return 1
    fi
    if [[ $manager == apt ]]; then
        "${as_root[@]}" apt-get update -qq >&2 || echo "Going on with the package lists as they are" >&2
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
    else
        "${as_root[@]}" dnf install -y "${missing[@]}" >&2
    fi
}

install_build_packages() {
    install_packages "$build_packages"
}

# Has the builds that are configured from now on use ccache, which keeps its files outside the checkout too.
use_ccache() {
    install_packages 'ccache ccache ccache'
    export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
}

list_build_packages() {
    echo "The build needs these packages, by their Debian names: $(missing_packages '' "$build_packages" | xargs)" >&2
}
