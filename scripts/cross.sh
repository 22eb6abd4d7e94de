# shellcheck shell=bash
# What a static build for either architecture takes, and where it is kept.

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

# tool ARCHITECTURE NAME: what gcc or one of the binutils is called for it.
tool() {
    if [ "$1" = "$(uname -m)" ]; then echo "${2/gcc/cc}"; else echo "$1-linux-gnu-$2"; fi
}

# The libelf.a of Debian 13 calls functions that no installed library has.
is_whole_libelf() {
    [ -e "$1" ] && readelf --syms --wide "$1" |
        awk '$8 == "eu_search_tree_init" { seen[$7 == "UND"] = 1 } END { exit seen[1] && !seen[0] }'
}

# static_libraries ARCHITECTURE: the directory of its libelf.a and libz.a.
static_libraries() {
    local directory own
    own=$(dirname "$("$(tool "$1" gcc)" -print-file-name=libelf.a 2> /dev/null)")
    for directory in "$own" "$cross/$1/usr/lib/$1-linux-gnu"; do
        is_whole_libelf "$directory/libelf.a" && [ -e "$directory/libz.a" ] &&
            realpath "$directory" && return
    done
    return 1
}

# missing_tools ARCHITECTURE: what a static build lacks, as a list in one line.
missing_tools() {
    local lacks=() compiler
    compiler=$(tool "$1" gcc)
    if ! command -v "$compiler" > /dev/null; then
        lacks+=("$compiler")
    elif [ ! -e "$("$compiler" -print-file-name=libc.a)" ]; then
        lacks+=("glibc's libc.a")
    fi
    cross_rust "$1" > /dev/null || lacks+=("Rust's target $1-unknown-linux-gnu")
    static_libraries "$1" > /dev/null || lacks+=("a whole libelf.a and libz.a")
    local list=${lacks[*]/%/,}
    echo "${list%,}"
}
