module github.com/udapl/udapl/cmd/internal/bench/shmipcbench

go 1.26.0

replace github.com/udapl/udapl => ../../../..

require (
	github.com/cloudwego/shmipc-go v0.2.0
	github.com/udapl/udapl v0.0.0-00010101000000-000000000000
)

require (
	github.com/bytedance/gopkg v0.0.0-20220817015305-b879a72dc90f // indirect
	github.com/go-ole/go-ole v1.2.6 // indirect
	github.com/power-devops/perfstat v0.0.0-20210106213030-5aafc221ea8c // indirect
	github.com/shirou/gopsutil/v3 v3.22.1 // indirect
	github.com/yusufpapurcu/wmi v1.2.2 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.44.0 // indirect
)
