# The provider for C programs. Its tests run in the steps "unit" and "guest".

debian libdapl-dev dapl2-utils iproute2 netbase

export UDAPL_TEST_NETPIPE=$tools/NetPIPE-3.7.2

setup fetch_netpipe
# Debian's NetPIPE packages leave out the uDAPL module, so the tests build it from the source package.
fetch_netpipe() {
  [[ ! -d $UDAPL_TEST_NETPIPE ]] || return 0
  local work mirror apt uri hash
  work=$(mktemp -d)
  # shellcheck disable=SC2016 # apt fills these in.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" >"$work/sources.list"
  mkdir -p "$work/lists/partial" "$tools"
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  read -r uri _ _ hash < <("${apt[@]}" source --print-uris netpipe | grep '\.orig\.tar')
  /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User=root download-file "${uri//\'/}" "$work/netpipe.tar.gz" "$hash"
  tar -xf "$work/netpipe.tar.gz" -C "$tools"
  rm -r "$work"
}
