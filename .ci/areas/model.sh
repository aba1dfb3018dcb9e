# The model test of a connection's life cycle.

step model 40
step_model() {
  go test -count=1 -run '^TestModel$' ./ia -schedules 100000
  go test -count=1 -tags mutation -run '^TestModelCatchesBrokenRules$' ./ia
}
