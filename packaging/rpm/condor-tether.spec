%global tether_libexec %{_libexecdir}/condor/tether
%global selinuxtype targeted
%global modulename condor_tether
%global module_folder %{_datadir}/selinux/packages/%{selinuxtype}

# The first lines of the daemon and the probe have options for Python, which must stay as they are.
%global __brp_mangle_shebangs_exclude_from ^%{tether_libexec}/
# The PAM module is no library for other packages.
%global __provides_exclude_from ^%{tether_libexec}/
%global debug_package %{nil}

Name:           condor-tether
# packaging/rpm/build fills it in.
Version:        0
Release:        1%{?dist}
Summary:        Ties what an HTCondor job starts over ssh to that job

# The project has no license yet, and no address for a URL tag.
License:        LicenseRef-Not-Yet-Chosen
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  glibc-static
BuildRequires:  pam-devel
BuildRequires:  pyproject-rpm-macros
BuildRequires:  python3-devel
BuildRequires:  python3-pip
BuildRequires:  python3-setuptools
BuildRequires:  python3-wheel
# The manual is made from the commands themselves.
BuildRequires:  python3-psutil
BuildRequires:  python3-pyroute2
# What the SELinux macros ask for. "dnf builddep" cannot see that before they are installed.
BuildRequires:  pkgconfig(systemd)
BuildRequires:  selinux-policy-devel

Requires:       condor >= 23.9
Requires:       openssh-server
Requires:       pam
Requires:       python3-condor
Requires:       python3-psutil >= 5.8.0
Requires:       python3-pyroute2 >= 0.5.14
Requires:       (%{name}-selinux = %{version}-%{release} if selinux-policy-%{selinuxtype})
Requires(preun): condor
Requires(preun): python3-psutil
Requires(preun): python3-pyroute2

%description
HTCondor cannot see the processes that a job starts on other workers over ssh,
as MPI launchers do. With condor-tether they belong to that job: they are
counted, limited and ended with it, and nothing else is touched.

Installing this package changes nothing until "condor-tether setup" is run.

%package selinux
Summary:        SELinux module for condor-tether
BuildArch:      noarch
Requires:       selinux-policy-%{selinuxtype}
Requires(post): selinux-policy-%{selinuxtype}
%{?selinux_requires}

%description selinux
Gives the condor-tether daemon a domain of its own, and lets logins, jobs and
users reach its sockets.

%prep
%autosetup

%build
%pyproject_wheel
%{python3} -B packaging/manual.py man build/man
%{python3} -B packaging/manual.py completion > build/completion

%install
%pyproject_install
# Setup makes its own folder of programs from the package's copies only where pip installed them.
package=%{buildroot}%{python3_sitearch}/condor_tether
rm $package/hooks/*.[ch]
install -Dpm 0755 -t %{buildroot}%{tether_libexec} $package/hooks/*
rm -r $package/hooks $package/config
(cd %{buildroot}%{tether_libexec} && strip wrapper prepare prepare-early update exit pam_tether.so)

install -Dpm 0644 -t %{buildroot}%{tether_libexec} condor_config.d/tether.conf

install -Dpm 0644 -t %{buildroot}%{_mandir}/man1 build/man/*.1
install -Dpm 0644 -t %{buildroot}%{_mandir}/man5 build/man/*.5
install -Dpm 0644 -t %{buildroot}%{_mandir}/man8 build/man/*.8
install -Dpm 0644 build/completion %{buildroot}%{_datadir}/bash-completion/completions/%{name}

install -Dpm 0644 -t %{buildroot}%{_prefix}/lib/firewalld/services packaging/firewalld/%{name}.xml
install -Dpm 0644 -t %{buildroot}%{module_folder} packaging/selinux/%{modulename}.cil

%check
# The test suite needs root and a pool. This shows that the installed command and wrapper start.
PYTHONPATH=%{buildroot}%{python3_sitearch} %{python3} -B %{buildroot}%{_bindir}/%{name} --version | grep -F %{version}
%{buildroot}%{tether_libexec}/wrapper 2>&1 | grep -F 'usage: wrapper'

%preun
if [ "$1" -eq 0 ]; then
    %{python3} -I -m condor_tether.cli.scriptlets removing || :
fi

%postun
# A starter keeps the paths of the wrapper and hooks for as long as its job runs.
if [ "$1" -eq 0 ] && [ -d %{tether_libexec}.kept ]; then
    mv -T %{tether_libexec}.kept %{tether_libexec} || :
fi

%posttrans
%{python3} -I -m condor_tether.cli.scriptlets upgraded || :

%pre selinux
%selinux_relabel_pre -s %{selinuxtype}

%post selinux
%selinux_modules_install -s %{selinuxtype} %{module_folder}/%{modulename}.cil
# Already here, so that a daemon that the upgrade restarts comes up in its domain.
restorecon -Ri %{tether_libexec} /run/condor-tether || :

%postun selinux
if [ "$1" -eq 0 ]; then
    %selinux_modules_uninstall -s %{selinuxtype} %{modulename}
fi

%posttrans selinux
%selinux_relabel_post -s %{selinuxtype}

%files
%doc CHANGELOG.md README.md docs
%{_bindir}/%{name}
%{tether_libexec}/
%{python3_sitearch}/condor_tether/
%{python3_sitearch}/condor_tether-%{version}.dist-info/
%{_mandir}/man1/%{name}.1*
%{_mandir}/man1/%{name}-*.1*
%{_mandir}/man5/%{name}-knobs.5*
%{_mandir}/man8/%{name}-*.8*
%dir %{_datadir}/bash-completion
%dir %{_datadir}/bash-completion/completions
%{_datadir}/bash-completion/completions/%{name}
%dir %{_prefix}/lib/firewalld
%dir %{_prefix}/lib/firewalld/services
%{_prefix}/lib/firewalld/services/%{name}.xml

%files selinux
%doc docs/selinux-and-firewalld.md
%{module_folder}/%{modulename}.cil
%ghost %verify(not md5 size mode mtime) %dir %attr(0700,root,root) %{_sharedstatedir}/selinux/%{selinuxtype}/active/modules/200/%{modulename}

%changelog
* Thu Dec 31 2026 condor-tether - 0.3.0-1
- A process ends only on positive proof, and ssh sessions are covered by default
- HTCondor's own attributes have all of a job's usage; the new usage command
- An upgrade runs setup, which edits OpenSSH's files; see CHANGELOG.md

* Sat Dec 26 2026 condor-tether - 0.2.0-1
- One core decides and one gate acts; nothing is ended on an error or a timeout
- The wrapper and the PAM module are compiled, so the package is per architecture
- An SELinux module, in condor-tether-selinux, and a firewalld service

* Fri Dec 25 2026 condor-tether - 0.1.0-1
- First package
