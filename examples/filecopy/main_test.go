package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"filecopy": main}) }

// files makes a source, and names its copy.
func files(t *testing.T, size int) (source, target string, contents []byte) {
	contents = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(contents)
	source = filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(source, contents, 0o600))
	return source, source + ".copy", contents
}

func requireCopied(t *testing.T, receiver *testenv.Process, target string, want []byte) {
	require.Zero(t, receiver.Wait())
	assert.Contains(t, receiver.Stdout(), fmt.Sprintf("%x", sha256.Sum256(want)))
	got, err := os.ReadFile(target)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got), "the bytes differ")
}

func TestOneCommand(t *testing.T) {
	for _, size := range []int{0, 1, chunk, depth*chunk + 1} {
		source, target, want := files(t, size)
		requireCopied(t, testenv.StartSelf(t, "filecopy", source, target), target, want)
	}
}

func TestOneFlag(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		source, target, want := files(t, 2*depth*chunk+7)
		requireCopied(t, testenv.StartSelf(t, "filecopy", "-adapter", a.Name, source, target), target, want)
	})
}

func TestTwoProcesses(t *testing.T) {
	testenv.EachAdapter(t, func(t *testing.T, a testenv.Adapter) {
		source, target, want := files(t, chunk+7)
		sender := testenv.StartSelf(t, "filecopy", "-adapter", a.Name, "-serve", source)
		address := sender.Await(`serving on (\S+)\n`)[1]
		requireCopied(t, testenv.StartSelf(t, "filecopy", "-adapter", a.ForChild().Name, "-from", address, target), target, want)
		assert.Zero(t, sender.Wait())
	})
}

func TestWrongChecksumLeavesNoFile(t *testing.T) {
	adapter, err := ia.Open(testenv.Soft.Name, ia.Config{})
	require.NoError(t, err)
	defer adapter.Close()
	source, target, _ := files(t, 100)
	s, err := newSender(adapter, source)
	require.NoError(t, err)
	s.offer[len(s.offer)-1]++
	served := make(chan error, 1)
	go func() { served <- s.serve(t.Context()) }()

	require.ErrorContains(t, receive(t.Context(), adapter, s.point.Addr(), target), "checksum")
	assert.NoFileExists(t, target)
	assert.NoError(t, <-served)
}

func TestAnExistingFileIsKept(t *testing.T) {
	source, _, want := files(t, 100)
	assert.Equal(t, 1, testenv.StartSelf(t, "filecopy", source, source).Wait())
	got, err := os.ReadFile(source)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
