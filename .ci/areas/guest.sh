# The tests on the kernel's devices.

setup build_guest
build_guest() { test/guest/run true; }

# Its guest fills two cores, and one whose processors are preempted meets races of the kernel's own.
alone guest
step guest 600
step_guest() {
  # The host runs soft through the same tests, except for IPv6 if it has none.
  if ! $full && grep -qs ' lo$' /proc/net/if_inet6; then export UDAPL_TEST_ADAPTERS=rxe,siw; fi
  test/guest/test
}
