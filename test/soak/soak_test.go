//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

var (
	duration    = flag.Duration("soak", 0, "how long to soak each adapter (default: one round for each way in which a peer ends)")
	firstSeed   = flag.Uint64("seed", 1, "the first round's seed; each later round takes the next")
	onlyAdapter = flag.String("adapter", "", "the one adapter to soak: a subtest's label, or an adapter's name")
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"peer": runPeer}) }

func TestSoak(t *testing.T) {
	if *onlyAdapter == "" {
		testenv.EachAdapter(t, soak)
		return
	}
	chosen := testenv.Adapter{Label: *onlyAdapter, Name: *onlyAdapter}
	for _, adapter := range testenv.Adapters() {
		if adapter.Label == *onlyAdapter {
			chosen = adapter
		}
	}
	soak(t, chosen)
}

// ending is how a round's peer ends.
type ending uint64

const (
	exits ending = iota
	killed
	killedWhileStopped
	endings
)

// soak keeps the same adapters and servers through all its rounds, so that what
// each peer leaves behind piles up.
func soak(t *testing.T, adapter testenv.Adapter) {
	p, err := startProcess(adapter.Name, func(fault error) { t.Error(fault) })
	require.NoError(t, err)
	start := time.Now()
	rounds := uint64(0)
	for !t.Failed() && (rounds < uint64(endings) || time.Since(start) < *duration) {
		seed := *firstSeed + rounds
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { round(t, p, adapter, seed) })
		rounds++
	}
	require.NoError(t, p.finish())
	for name := range workloads {
		assert.Positive(t, p.completed[name], "no visit of %s was completed", name)
	}
	t.Logf("%d rounds in %v; visits completed: %v", rounds, time.Since(start).Round(time.Second), p.completed)
}

// round has this process visit itself and a new peer, which visits it in turn.
// The peer is paused a few times, and then ends.
func round(t *testing.T, p *process, adapter testenv.Adapter, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	end := ending(seed) % endings
	orders := peerOrders{Adapter: adapter.ForChild().Name, Seed: random.Uint64(), Mortal: end != exits, Parent: p.servers}
	if adapter == testenv.IWARP {
		// The kernel closes a listener whose client is stopped or killed just as it connects.
		orders.Parent = nil
	}
	peer := testenv.StartSelf(t, "peer", string(must(json.Marshal(orders))))
	var peerServers servers
	require.NoError(t, json.Unmarshal([]byte(peer.Await(`serving (.*)\n`)[1]), &peerServers))

	peerAlive, notePeerKilled := context.WithCancel(context.Background())
	defer notePeerKilled()
	stopVisitingPeer := p.visit(peerAlive, peerServers, random, false)
	stopVisitingSelf := p.visit(context.Background(), p.servers, random, false)

	// In a guest, everything takes about this much longer.
	pace := time.Millisecond
	if testenv.InGuest {
		pace *= 4
	}
	wait := func(most int) { time.Sleep(pace * time.Duration(most/4+random.IntN(most))) }
	for range 1 + random.IntN(2) {
		wait(150)
		peer.Signal(syscall.SIGSTOP)
		wait(100)
		peer.Signal(syscall.SIGCONT)
	}
	wait(150)

	if end == killedWhileStopped {
		peer.Signal(syscall.SIGSTOP)
		wait(100)
	}
	var peerFaults string
	if end == exits {
		stopVisitingPeer()
		peer.Signal(os.Interrupt)
		assert.Zero(t, peer.Wait(), "the peer's exit status")
		peerFaults = peer.Stderr()
	} else {
		// From here on its visitors give up, which it may live to report.
		peerFaults = peer.Stderr()
		notePeerKilled()
		peer.Signal(os.Kill)
		assert.Equal(t, -1, peer.Wait(), "the peer exited by itself")
	}
	stopVisitingSelf()
	stopVisitingPeer()
	assert.Empty(t, strings.TrimSpace(peerFaults), "the peer found faults")
	assert.False(t, p.failed.Load(), "this process found faults, in this round or as the last one ended")
}

// peerOrders is a child's command line.
type peerOrders struct {
	Adapter string
	Seed    uint64
	Mortal  bool
	Parent  servers
}

// runPeer serves and visits its parent, until it is interrupted or killed.
func runPeer() {
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	var orders peerOrders
	if err := json.Unmarshal([]byte(os.Args[1]), &orders); err != nil {
		log.Fatal(err)
	}
	p, err := startProcess(orders.Adapter, func(fault error) { log.Print(fault) })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving %s\n", must(json.Marshal(p.servers)))
	stop := p.visit(context.Background(), orders.Parent, rand.New(rand.NewPCG(orders.Seed, 0)), orders.Mortal)
	<-interrupted
	stop()
	if err := p.finish(); err != nil {
		log.Fatal(err)
	}
}
