# deploy/package defines "staged" and "program_version".
# The program is packed as it is, and with a compression that every rpm reads.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: flintwire
Version: %{program_version}
Release: 1
Summary: External shuffle service and network tools for Apache Spark
License: Apache-2.0

%description
Serves executors' shuffle files without a JVM, and fetches, decodes and
measures what Spark sends over the network.

%install
cp -a "%{staged}/." "%{buildroot}"

%post -f %{_sourcedir}/postinst

%preun -f %{_sourcedir}/prerm

%postun -f %{_sourcedir}/postrm

%files
%config(noreplace) /etc/default/flintwire-shuffle
/usr/bin/flintwire
/usr/lib/systemd/system/flintwire-shuffle.service
/usr/share/bash-completion/completions/flintwire
%dir /usr/share/doc/flintwire
%license /usr/share/doc/flintwire/copyright
/usr/share/fish/vendor_completions.d/flintwire.fish
/usr/share/man/man1/*
/usr/share/zsh/site-functions/_flintwire
