# shellcheck shell=bash
# Fetches packages of any Debian release and architecture, without installing them. This apt keeps
# its lists in a directory of its own, so it needs no privilege and changes nothing on the machine.

# own_mirror LABEL: where the machine's own apt gets that archive.
own_mirror() {
    # shellcheck disable=SC2016
    env -u APT_CONFIG apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

# use_debian DIRECTORY RELEASE ARCHITECTURE: points apt-get and apt-cache at that release and its
# security updates, for the rest of this shell.
use_debian() {
    local state=$1 mirror security keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    if ! command -v apt-get > /dev/null || [ ! -e $keyring ]; then
        echo "Fetching Debian's packages takes apt and the package debian-archive-keyring." >&2
        return 1
    fi
    mirror=${DEBIAN_MIRROR:-$(own_mirror Debian)}
    security=${DEBIAN_SECURITY_MIRROR:-$(own_mirror Debian-Security)}
    if [ -z "$mirror" ]; then
        echo "apt knows no mirror of Debian: run apt-get update, or set DEBIAN_MIRROR." >&2
        return 1
    fi
    mkdir -p "$state"/{lists/partial,none}
    local archives=("$mirror $2")
    [ -z "$security" ] || [ "$2" = sid ] || archives+=("$security $2-security")
    printf "deb [signed-by=$keyring target=Packages] %s main\n" "${archives[@]}" > "$state/sources.list"
    cat > "$state/apt.conf" << END
Dir::State "$state";
Dir::State::status "/dev/null";
Dir::Cache "$state";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/none";
APT::Architecture "$3";
APT::Architectures { "$3"; };
APT::Sandbox::User "$(id -un)";
END
    export APT_CONFIG=$state/apt.conf
    # The machine's hooks would act on the machine's own lists.
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke{,-Success} > "$state/no-hooks.conf"
    apt-get update -qq --error-on=any --config-file "$state/no-hooks.conf"
}

# unpack_debian DIRECTORY PACKAGE...: the files of these packages, without their dependencies.
unpack_debian() (
    mkdir -p "$1" && cd "$1" && apt-get download -qq "${@:2}" || exit
    for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit; done
)
