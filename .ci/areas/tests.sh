# The tests that need no guest. They leave vetting to the step "vet".

race ./dat/... ./ep ./evd ./ia ./provider/... ./internal/device/soft/... ./test/conformance ./test/lifecycle
portable ./internal/device/soft/... ./test/conformance ./test/lifecycle

step unit 90
step_unit() { go test -count=1 -vet=off ./...; }

step unprivileged 120
# The README's two commands as a newcomer runs them: no root, no cgo, and nothing cached.
step_unprivileged() {
  home=$(mktemp -d)
  trap 'rm -rf "$home"' EXIT
  cp -r . "$home/udapl"
  GOPROXY=file://$(go env GOMODCACHE)/cache/download GOMODCACHE=$home/go/pkg/mod go mod download
  chown -R nobody "$home"
  cd "$home/udapl"
  setpriv --reuid=nobody --regid=nogroup --clear-groups \
    env -i HOME="$home" PATH="$(go env GOROOT)/bin:/usr/bin:/bin" CGO_ENABLED=0 GOPROXY=off GOFLAGS=-buildvcs=false \
    sh -ec 'go run ./cmd/dtest --self; go test ./...'
}

step race 150
step_race() { go test -race -count=1 -vet=off "${race_packages[@]}"; }

step portable 90
# What macOS and Windows run in place of epoll.
step_portable() {
  go test -count=1 -vet=off -tags udapl_portable "${portable_packages[@]}"
  go test -race -count=1 -vet=off -tags udapl_portable ./test/conformance
}
