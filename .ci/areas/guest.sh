# The tests on the kernel's devices.

setup build_guest
build_guest() { test/guest/run true; }

step guest 400
step_guest() { test/guest/test; }
