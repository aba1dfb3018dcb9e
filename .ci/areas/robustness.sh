# Fuzzing, the long soak, and the wire against each release.

debian git
race ./test/soak

step fuzz 150
step_fuzz() { if $full; then scripts/fuzz 20; else scripts/fuzz 3; fi; }

step compat 30
step_compat() { go test -count=1 -vet=off -tags compat ./test/compat; }

alone soak
full_step soak 600
step_soak() {
  go test -count=1 -vet=off -timeout 30m ./test/soak -soak 1m
  test/guest/test ./test/soak -- -soak=1m
}
