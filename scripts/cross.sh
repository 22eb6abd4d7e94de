# shellcheck shell=bash
# What a build for the other architecture takes, and where it is kept.

cross=${XDG_CACHE_HOME:-$HOME/.cache}/dwell-tests/cross

other_architecture() {
    if [ "$(uname -m)" = x86_64 ]; then echo aarch64; else echo x86_64; fi
}

debian_architecture() {
    case $1 in
        x86_64) echo amd64 ;;
        aarch64) echo arm64 ;;
        *) echo "dwell runs on x86_64 and aarch64, not $1" >&2; return 1 ;;
    esac
}

# has_standard_library ARCHITECTURE [RUSTC]
has_standard_library() {
    local directory
    directory=$("${2:-rustc}" --print target-libdir --target "$1-unknown-linux-gnu" 2> /dev/null) &&
        compgen -G "$directory/libstd-*.rlib" > /dev/null
}

# cross_rust ARCHITECTURE: the directory of a rustc and a cargo that can build for it.
cross_rust() {
    local rustc
    for rustc in "$(command -v rustc)" "$cross/rust/bin/rustc"; do
        has_standard_library "$1" "$rustc" && echo "${rustc%/*}" && return
    done
    return 1
}

# cross_libraries ARCHITECTURE: the directory of its libelf.a and libz.a.
cross_libraries() {
    local directory
    for directory in {,"$cross/$1"}"/usr/lib/$1-linux-gnu"; do
        [ -e "$directory/libelf.a" ] && [ -e "$directory/libz.a" ] && echo "$directory" && return
    done
    return 1
}

# missing_cross_tools ARCHITECTURE: one line for each.
missing_cross_tools() {
    [ "$1" != "$(uname -m)" ] || return 0
    command -v "$1-linux-gnu-gcc" > /dev/null || echo "$1-linux-gnu-gcc"
    cross_rust "$1" > /dev/null || echo "Rust's target $1-unknown-linux-gnu"
    cross_libraries "$1" > /dev/null || echo "libelf.a and libz.a for $1"
}
