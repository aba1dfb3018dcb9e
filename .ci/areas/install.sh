# What a new user does first.

step install 20
# As a user gets it: the committed tree from a git URL, for a command and for a new module.
step_install() {
  local module commit
  module=$(go list -m) commit=$(git rev-parse HEAD)
  work=$(mktemp -d)
  trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT
  sed -n '/^```go$/,/^```$/{//!p}' README.md >"$work/main.go"
  git clone -q --bare . "$work/origin"
  GOPROXY=file://$(go env GOMODCACHE)/cache/download
  export GOPROXY GOPRIVATE=$module GONOSUMDB='*' GOMODCACHE=$work/modules GOBIN=$work GIT_ALLOW_PROTOCOL=file
  export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$work/origin.insteadOf GIT_CONFIG_VALUE_0=https://$module
  mkdir "$work/user" && mv "$work/main.go" "$work/user" && cd "$work/user"
  go install "$module/cmd/dtest@$commit"
  "$work/dtest" --self
  go mod init example.com/user && go get "$module/ia@$commit"
  [[ $(go run .) == hello ]]
}
