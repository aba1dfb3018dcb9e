package ia_test

import (
	"encoding/json"
	"expvar"
	"fmt"
	"log"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ia"
)

// The counters are plain structs, so expvar can publish them as they are. Importing it
// serves them at /debug/vars on the default HTTP mux.
func Example_expvar() {
	adapter, err := ia.Open("soft:127.0.0.1", ia.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer adapter.Close()

	expvar.Publish("rdma", expvar.Func(func() any {
		param, err := adapter.Query()
		if err != nil {
			return err.Error()
		}
		return param.Counters
	}))

	zone, err := adapter.NewPZ()
	if err == nil {
		_, err = zone.Register(make([]byte, 4096), dat.LocalAccess)
	}
	// This is what a monitor would read.
	var seen ia.Counters
	if err == nil {
		err = json.Unmarshal([]byte(expvar.Get("rdma").String()), &seen)
	}
	fmt.Println(seen.LMRs.Open, "region of", seen.RegisteredBytes, "bytes; retransmissions:", seen.Retransmissions, err)
	// Output: 1 region of 4096 bytes; retransmissions: absent <nil>
}
