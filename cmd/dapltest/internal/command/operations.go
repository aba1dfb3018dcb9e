package command

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/udapl/udapl/cmd/dapltest/internal/wire"
)

var (
	sides = map[string]wire.Side{"client": wire.Client, "server": wire.Server}
	kinds = map[string]wire.Kind{"RR": wire.Read, "RW": wire.Write, "SR": wire.Send}
)

// ParseOps reads a transaction's operations, each of the form
//
//	client|server RR|RW|SR [SIZE [SEGMENTS]] [-f]
func ParseOps(words []string) ([]wire.Op, error) {
	var ops []wire.Op
	for len(words) > 0 {
		side, ok := sides[words[0]]
		if !ok {
			return nil, fmt.Errorf("operation %d starts with %q, not client or server (options go before the operations)", len(ops)+1, words[0])
		}
		transfer, rest, err := parseTransfer(words[1:])
		if err != nil {
			return nil, fmt.Errorf("operation %d: %w", len(ops)+1, err)
		}
		op := wire.Op{Initiator: side, Transfer: transfer}
		words = rest
		if len(words) > 0 && words[0] == "-f" {
			op.Paired, words = true, words[1:]
		}
		ops = append(ops, op)
	}
	return ops, nil
}

// parseTransfer reads RR|RW|SR [SIZE [SEGMENTS]], and returns the words after it.
func parseTransfer(words []string) (wire.Transfer, []string, error) {
	if len(words) == 0 {
		return wire.Transfer{}, nil, errors.New("RR, RW or SR is missing")
	}
	kind, ok := kinds[words[0]]
	if !ok {
		return wire.Transfer{}, nil, fmt.Errorf("%q is not RR, RW or SR", words[0])
	}
	transfer := wire.Transfer{Kind: kind, SegmentSize: wire.DefaultSegmentSize, Segments: 1}
	words = words[1:]
	for _, field := range []*int{&transfer.SegmentSize, &transfer.Segments} {
		if len(words) == 0 || words[0] == "" || words[0][0] < '0' || words[0][0] > '9' {
			break
		}
		value, err := strconv.ParseUint(words[0], 10, 31)
		if err != nil {
			return wire.Transfer{}, nil, fmt.Errorf("%q is not a whole number below 2147483648", words[0])
		}
		*field, words = int(value), words[1:]
	}
	return transfer, words, nil
}
