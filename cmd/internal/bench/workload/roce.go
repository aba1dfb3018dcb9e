package workload

import (
	"errors"
	"net/netip"
	"os"

	"github.com/udapl/udapl/ia"
)

// roceAddr is an end's loopback address. On RoCE each process needs its own, so it is
// made from the identifier of the process that started both.
func roceAddr(serving bool) netip.Addr {
	parent := os.Getppid()
	addr := [4]byte{127, 255, byte(parent >> 8), byte(parent)}
	if serving {
		addr[1] = 0
	}
	return netip.AddrFrom4(addr)
}

func (s Spec) openRoCE() (*ia.IA, error) {
	adapter, err := ia.Open("roce:"+roceAddr(s.serving).String(), ia.Config{})
	if err != nil || !s.Lossy {
		return adapter, err
	}
	if err := loseOnePercent(); err != nil {
		return nil, errors.Join(err, adapter.Close())
	}
	return adapter, nil
}
