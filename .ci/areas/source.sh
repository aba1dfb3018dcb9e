# The checks that read the source, and run none of it.

lint_version=2.12.2
# Its cache holds paths, and would report findings at those of another checkout, unfiltered.
export GOLANGCI_LINT_CACHE=$tools/lint$PWD

download install_linter
install_linter() {
  [[ $(golangci-lint version 2>&1) == *"version $lint_version "* ]] ||
    GOBIN=$tools go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version"
}

step lint 90
step_lint() {
  golangci-lint run --allow-parallel-runners ./...
  # The files that those build tags leave out. What only epoll uses is not dead there.
  CGO_ENABLED=0 golangci-lint run --allow-parallel-runners --disable unused,unparam --build-tags udapl_portable,mutation ./ia ./internal/device/...
}

step vet 90
step_vet() {
  go vet ./...
  for system in linux/arm64 darwin/arm64 windows/amd64; do
    GOOS=${system%/*} GOARCH=${system#*/} go vet ./...
  done
}

step api 20
step_api() { scripts/apicheck; }
