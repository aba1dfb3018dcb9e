# The conformance suite under each hardware driver's habits. The step "guest" runs each driver's own cases.

alone drivers
full_step drivers 900
step_drivers() { test/guest/drivers; }
