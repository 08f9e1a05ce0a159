"""packaging/build, and the Debian package as a file. The pool tests install it."""

import subprocess
import zipfile
from pathlib import PurePosixPath

import pytest

from condor_tether import __version__
from condor_tether.install import libexec
from harness import in_parallel
from harness.cache import CHECKOUT
from harness.packages import LATER, files_of, later_release, this_release, with_builders
from harness.wheels import sources

MAN_PAGES = {
    f"/usr/share/man/man{page[-1]}/condor-tether{page}.gz" for page in (".1", "-usage.1", "-knobs.5", "-setup.8")
}


@pytest.fixture(scope="module", autouse=True)
def built():
    in_parallel(lambda build: build(), [this_release, later_release])


def test_one_command_builds_every_package_with_the_one_version():
    dist = later_release() / "dist"
    names = [path.name for path in dist.iterdir()]
    for ending in (".whl", ".src.rpm", f".{subprocess.getoutput('uname -m')}.rpm", ".dsc", ".deb"):
        assert [name for name in names if name.endswith(ending)], ending
    assert [name for name in names if LATER not in name] == []
    assert {path.stat().st_mode & 0o777 for path in dist.iterdir()} == {0o644}


def test_the_rpm_has_the_firewalld_service_and_brings_the_selinux_module():
    def query(package, options):
        return with_builders(later_release(), f"rpm -qp {options} dist/{package}.rpm").stdout

    main = query("*.$(uname -m)", "--list --requires")
    assert "/usr/lib/firewalld/services/condor-tether.xml\n" in main
    assert MAN_PAGES - set(main.splitlines()) == set()
    assert f"(condor-tether-selinux = {LATER}-1 if selinux-policy-targeted)" in main
    module = "/usr/share/selinux/packages/targeted/condor_tether.cil"
    selinux = query("condor-tether-selinux-*.noarch", "--list --scripts")
    assert module in selinux.splitlines()
    assert f"-i {module}\n" in selinux and "-r condor_tether\n" in selinux


def test_the_build_leaves_nothing_in_the_checkout_but_dist():
    checkout = later_release()
    found = {str(path.relative_to(checkout)) for path in checkout.rglob("*") if path.is_file()}
    assert {name for name in found if not name.startswith("dist/")} == files_of(sources()).keys()


def test_lintian_finds_nothing():
    lintian = "lintian --allow-root --display-info dist/*.dsc dist/*.deb"
    done = with_builders(this_release(), lintian)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_debian_package_has_what_the_wheel_has_and_nothing_in_etc():
    deb = next((this_release() / "dist").glob(f"condor-tether_{__version__}_*.deb"))
    listing = subprocess.check_output(["dpkg-deb", "--contents", deb], text=True).splitlines()
    modes = {line.split()[5][1:]: line.split()[0] for line in listing if line.startswith("-")}

    def place(name):
        path = PurePosixPath(name)
        in_libexec = path.parent.name in ("hooks", "config")
        return str(libexec.PACKAGED / path.name if in_libexec else "/usr/lib/python3/dist-packages" / path)

    with zipfile.ZipFile(next((later_release() / "dist").glob("*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    wanted = {place(name) for name in names if not name.endswith((".c", ".h"))}
    wanted |= {f"/usr/lib/firewalld/services/{path.name}" for path in CHECKOUT.glob("packaging/firewalld/*.xml")}
    wanted |= {"/usr/share/bash-completion/completions/condor-tether", *MAN_PAGES}
    assert wanted - modes.keys() == set()
    assert [name for name in modes if not name.startswith("/usr/")] == []
    programs = {"/usr/bin/condor-tether", *(str(libexec.PACKAGED / name) for name in libexec.PROGRAMS)}
    assert {name for name, mode in modes.items() if mode == "-rwxr-xr-x"} >= programs
    assert set(modes.values()) == {"-rwxr-xr-x", "-rw-r--r--"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("packaging/build snap", 'no package "snap". Choose wheel, rpm or deb'),
        ("packaging/build --into", "--into needs a folder"),
        ("rm /usr/bin/dpkg-buildpackage; packaging/build deb", "It is in the package dpkg-dev"),
        ("dpkg -r --force-depends libpam0g-dev >&2; packaging/build deb", "build dependencies: libpam0g-dev"),
        ("rm /usr/bin/{dpkg-buildpackage,rpmbuild,python3}; packaging/build", "nothing can be built"),
    ],
)
def test_a_build_that_cannot_be_made_says_why(line, said):
    done = with_builders(this_release(), line)
    assert done.returncode != 0 and done.stdout == ""
    assert said in done.stderr
