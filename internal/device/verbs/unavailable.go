package verbs

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/internal/device"
)

var errUnavailable = fmt.Errorf("no RDMA device: %w", errors.ErrUnsupported)

func open(Config) (device.Device, error)       { return nil, errUnavailable }
func probe(netip.Addr) (Port, error)           { return Port{}, errUnavailable }
func ports() ([]Port, error)                   { return nil, errUnavailable }
func interfaceAddr(string) (netip.Addr, error) { return netip.Addr{}, ErrNoInterface }
