# Set-up shared by ./run-tests and ./demo, to be sourced by bash. Each function skips what is there already.

export TETHER_TEST_DIR=${TETHER_TEST_DIR:-/var/cache/condor-tether-tests}
export PATH=$PATH:/usr/sbin:/sbin
PYTHONPATH=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH

step() { printf '==> %s\n' "$*" >&2; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

need_root() { [ "$(id -u)" = 0 ] || die "this needs root, to make namespaces and cgroups"; }

need_packages() {
    local package missing=()
    command -v dpkg-query >/dev/null || die "this needs Debian, to install $*"
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    need_root
    step "installing ${missing[*]}"
    mkdir -p "$TETHER_TEST_DIR"
    # Stages run side by side, and apt fails while another holds its locks.
    local apt=(flock --close "$TETHER_TEST_DIR/apt.lock" apt-get -qq)
    # An unreachable third-party source is no reason to stop.
    "${apt[@]}" update || true
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Puts the test tools first on PATH. The htcondor wheel includes ClassAds; PyPI's "classad" is unrelated.
need_venv() {
    local venv=$TETHER_TEST_DIR/venv
    local tools="pytest>=8 pytest-xdist pytest-rerunfailures hypothesis ruff mypy import-linter>=2.5"
    tools+=" types-psutil psutil pyroute2 htcondor build"
    if [ "$(cat "$venv/tools" 2>/dev/null)" != "$tools" ]; then
        need_packages python3 python3-venv ca-certificates
        step "installing the test tools in $venv"
        /usr/bin/python3 -m venv "$venv"
        # shellcheck disable=SC2086
        "$venv/bin/pip" install --quiet --disable-pip-version-check $tools
        echo "$tools" >"$venv/tools"
    fi
    PATH=$venv/bin:$PATH
}

# Usage: need_pool [SUITE...]
need_pool() {
    need_root
    need_packages python3 debootstrap debian-archive-keyring gpgv iproute2 util-linux mount
    python3 -c 'import sys, harness; harness.build_all(sys.argv[1:] or harness.SUITES)' "$@"
}

# Usage: need_vm [SUITE...]
need_vm() {
    need_pool "$@"
    need_packages qemu-system-x86 e2fsprogs
    python3 -c 'import sys, harness; harness.build_images(sys.argv[1:] or harness.SUITES)' "$@"
}
