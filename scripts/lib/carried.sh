# shellcheck shell=bash
# Carries the project's Debian packages to a machine that cannot install them.

# pack_packages FOLDER: downloads the packages of the build, with all that they need beyond a compiler's own.
pack_packages() {
    local wanted names
    install_build_packages
    # shellcheck disable=SC2154 # from packages.sh
    mapfile -t wanted < <(awk '$1 == "-" && $2 ~ /-dev$/ { print $2 }' <<<"$build_packages")
    mapfile -t names < <(
        apt-cache depends --recurse --installed --important pkgconf "${wanted[@]}" |
            grep -E '^(lib|doctest|nlohmann|pkgconf|zlib)' |
            grep -vE '^lib(c6|c-dev|gcc|stdc|crypt|nsl|tirpc|.*san[0-9]|gomp|itm|atomic|quadmath|tool|ltdl|perl|pam|db5)' |
            sort -u
    )
    mkdir -p "$1"
    rm -f "$1"/*.deb
    (cd "$1" && apt-get download -qq "${names[@]}")
    du -sh "$1" >&2
}

# use_packages FOLDER PREFIX: unpacks them, and points CMake, pkg-config, the compiler and the loader there.
use_packages() {
    local triplet libraries
    mkdir -p "$2"
    printf '%s\0' "$1"/*.deb | xargs -0 -P "$(nproc)" -I '{}' dpkg-deb --extract '{}' "$2"
    triplet=$(c++ -dumpmachine)
    libraries=$2/usr/lib/$triplet:$2/lib/$triplet
    sed -i -E "s|=/usr|=$2/usr|" "$2"/usr/{lib/"$triplet",share}/pkgconfig/*.pc
    export CMAKE_PREFIX_PATH=$2/usr PKG_CONFIG_PATH=$2/usr/lib/$triplet/pkgconfig:$2/usr/share/pkgconfig
    export PKG_CONFIG=$2/usr/bin/pkgconf
    export CPLUS_INCLUDE_PATH=$2/usr/include:$2/usr/include/$triplet LIBRARY_PATH=$libraries
    export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}
