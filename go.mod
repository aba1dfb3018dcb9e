module github.com/udapl/udapl

go 1.26.0

require (
	github.com/pborman/getopt/v2 v2.2.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/net v0.64.0
	golang.org/x/sys v0.50.0
	golang.org/x/term v0.48.0
	golang.org/x/text v0.44.0
)

require go.yaml.in/yaml/v3 v3.0.5 // indirect
