# The embedded RoCE device. Its tests against the kernel are part of the step guest.

race ./internal/device/roce/... ./internal/device/ibcm

step roce 40
step_roce() {
  local scale=1
  if $full; then scale=20; fi
  go test -count=1 -run '^TestModel$' ./internal/device/ibcm -schedules $((5000 * scale))
  go test -count=1 -run '^TestModel$' ./internal/device/roce/rc -schedules $((200 * scale))
  UDAPL_TEST_ADAPTERS=roce go test -race -count=1 -run '^TestRegressInOneProcess$' ./cmd/dapltest
  go run ./cmd/dtest --self -P roce:127.0.0.1
}
