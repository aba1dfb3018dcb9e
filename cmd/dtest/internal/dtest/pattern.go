package dtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
)

// role is an end's part in a run.
type role string

const (
	roleClient role = "client"
	roleServer role = "server"
)

func (r role) other() role {
	if r == roleClient {
		return roleServer
	}
	return roleClient
}

// pattern is the data of one kind of transfer from one end. It does not repeat,
// so bytes that land in the wrong place are caught too. None is below 2: zero is
// what a cleared buffer holds, and 1 would start C's write ping-pong too soon.
type pattern struct {
	test testName
	from role
	// size and round tell the transfers of a ping-pong apart.
	size, round int
}

// source returns a function that writes the pattern's next bytes.
func (p pattern) source() func([]byte) {
	random := rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, p)))
	return func(data []byte) {
		_, _ = random.Read(data)
		for i, b := range data {
			data[i] = max(b, 2)
		}
	}
}

func (p pattern) fill(data []byte) { p.source()(data) }

// verify checks that data holds the pattern, but for its first skip bytes.
func (p pattern) verify(data []byte, skip int) error {
	next, buffer := p.source(), make([]byte, min(len(data), 32<<10))
	for offset := 0; offset < len(data); offset += len(buffer) {
		got := data[offset:min(offset+len(buffer), len(data))]
		want := buffer[:len(got)]
		next(want)
		if offset == 0 {
			copy(want, got[:min(skip, len(got))])
		}
		if err := compare(got, want, offset); err != nil {
			return err
		}
	}
	return nil
}

// compare names the first byte that differs. got and want start at offset.
func compare(got, want []byte, offset int) error {
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return corrupt(offset+i, got[i], want[i])
}

func verifyAll(data []byte, offset int, want byte) error {
	for i := offset; i < len(data); i++ {
		if data[i] != want {
			return corrupt(i, data[i], want)
		}
	}
	return nil
}

func corrupt(offset int, got, want byte) error {
	return fmt.Errorf("corrupt data: byte %d is %#02x, not %#02x", offset, got, want)
}
