package conformance

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/ia"
	"github.com/udapl/udapl/test/internal/rig"
)

// together runs the functions at once, and returns their errors in order.
func together(t *testing.T, calls ...func() error) []error {
	t.Helper()
	errs, start, done := make([]error, len(calls)), make(chan struct{}), make(chan struct{})
	var group sync.WaitGroup
	for i, call := range calls {
		group.Go(func() {
			<-start
			errs[i] = call()
		})
	}
	close(start)
	go func() {
		group.Wait()
		close(done)
	}()
	rig.Await(t, done)
	return errs
}

func TestGoroutinesShareAnEndpoint(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const posters, each, depth = 4, 100, 16
		client, server := h.PairWith(ep.Config{MaxRequests: depth}, ep.Config{})
		source, target := h.Data(posters*each), h.Peer().Zeros(posters*each)
		ctx, places := rig.Context(t), make(chan struct{}, depth)
		var order []dat.Cookie
		calls := []func() error{func() error {
			for range posters * each {
				event, err := client.EVD.Wait(ctx)
				if err := errors.Join(err, event.Err, rig.Err(client.Query())); err != nil {
					return err
				}
				order = append(order, event.Cookie)
				<-places
			}
			return nil
		}}
		for poster := range posters {
			calls = append(calls, func() (err error) {
				for at := poster * each; at < (poster+1)*each && err == nil; at++ {
					places <- struct{}{}
					err = client.PostWrite(dat.Cookie(at), dat.CompletionDefault, target.Remote().Slice(at, 1), source.Segment(at, 1))
				}
				return err
			})
		}
		require.NoError(t, errors.Join(together(t, calls...)...))

		var next [posters]dat.Cookie
		for _, cookie := range order {
			require.Equal(t, next[cookie/each], cookie%each, "each poster's work completes once, in its order")
			next[cookie/each]++
		}
		client.Tell(server)
		same(t, source.Bytes(), target.Bytes(), "the writes")
	})
}

func TestBothSidesSendMoreThanTheWireHolds(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size, count = 1 << 20, 6
		client, server := h.Pair()
		ends := []*rig.End{client, server}
		var inboxes []*ia.LMR
		for _, end := range ends {
			inboxes = append(inboxes, end.Host.Zeros(size))
			for range count {
				end.Recv(1, inboxes[len(inboxes)-1].All())
			}
		}
		for _, end := range ends {
			end.Start(slices.Repeat([]dat.Request{{Op: dat.OpSend, Segments: []dat.Segment{end.Host.Data(size).All()}}}, count)...)
		}
		for i, end := range ends {
			for range 2 * count {
				require.NoError(t, end.Expect(dat.DTOCompletion).Err)
			}
			same(t, rig.Noise(size), inboxes[i].Bytes(), "the messages")
		}
	})
}

func TestRacingAnswersHaveOneWinner(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		for range 20 {
			l := h.Peer().Listen(ia.ListenOptions{})
			client, server := h.NewEnd(ep.Config{}), h.Peer().NewEnd(ep.Config{})
			client.Dial(l, ep.ConnectOptions{})
			request := l.Request()
			errs := together(t, func() error { return server.Accept(request, ep.AcceptOptions{}) }, func() error { return request.Reject(nil) }, l.Close)
			require.NoError(t, errs[2])
			switch {
			case errs[0] == nil:
				refused(t, dat.ErrInvalidHandle, errs[1])
				client.Expect(dat.Established)
			case errs[1] == nil:
				refused(t, dat.ErrInvalidHandle, errs[0])
				client.Expect(dat.PeerRejected)
			default:
				client.Expect(dat.NonPeerRejected)
			}
			require.NoError(t, errors.Join(client.Close(), server.Close()))
		}
	})
}

// untilClosed repeats a call until it fails for good.
func untilClosed(call func() error) func() error {
	return func() error {
		for {
			err := call()
			if err != nil && !errors.Is(err, dat.ErrInsufficientResources) && !errors.Is(err, dat.ErrQueueEmpty) {
				return err
			}
			runtime.Gosched()
		}
	}
}

func TestAdapterCloseRacesWithEveryUse(t *testing.T) {
	rig.Each(t, func(t *testing.T, far *rig.Host) {
		remote := far.Zeros(4096).Remote()
		for round := range uint64(8) {
			h := rig.Open(t, far.Adapter, ia.Config{})
			client, source, cno := h.NewEnd(ep.Config{}), h.Data(4096), newCNO(t, h)
			rig.Join(client, far.NewEnd(ep.Config{}))
			if round%2 == 1 {
				require.NoError(t, client.EVD.SetCNO(cno))
			}
			makeAndClose := func(handle io.Closer, err error) error {
				if err != nil {
					return err
				}
				return handle.Close()
			}
			errs := together(t,
				func() error {
					for busy := false; !busy; runtime.Gosched() {
						param, err := client.Query()
						busy = err != nil || param.Counters.Writes.Ops > 8*round
					}
					return h.IA.Close()
				},
				untilClosed(func() error { return client.PostWrite(1, dat.CompletionDefault, remote, source.All()) }),
				untilClosed(func() error { return client.PostRecv(1) }),
				untilClosed(func() error { return rig.Err(client.EVD.Wait(t.Context())) }),
				untilClosed(func() error { return rig.Err(client.EVD.Dequeue()) }),
				untilClosed(func() error { return rig.Err(cno.Wait(t.Context())) }),
				untilClosed(func() error { return makeAndClose(h.Zone.Register(make([]byte, 8), dat.AllPrivileges)) }),
				untilClosed(func() error { return makeAndClose(ep.New(h.Zone, ep.Config{EVD: client.EVD})) }),
				untilClosed(func() error { return makeAndClose(h.IA.Listen(dat.AnyQualifier, client.EVD, ia.ListenOptions{})) }),
			)
			require.NoError(t, errs[0])
			for i, err := range errs[1:] {
				code, _ := errors.AsType[dat.Return](err)
				assert.Contains(t, []dat.Return{dat.ErrInvalidHandle, dat.ErrAbort, dat.ErrInvalidState}, code, "call %d: %v", i, err)
			}
		}
	})
}

func TestNoPeerWritesAfterARegionIsClosed(t *testing.T) {
	rig.Each(t, func(t *testing.T, h *rig.Host) {
		const size, writes = 256 << 10, 32
		client, _ := h.Pair()
		source, target := h.Data(size), h.Peer().Zeros(size)
		write := rig.Transfer(dat.OpWrite, 1, target.Remote(), source.All())
		client.Start(slices.Repeat([]dat.Request{write}, writes)...)
		client.Done(dat.OpWrite, 1)
		require.NoError(t, target.Close())
		clear(target.Bytes())
		_, _ = client.Post([]dat.Request{write}) // if the others all got in, this one breaks it
		client.UntilFinal()
		untouched(t, target.Bytes(), "the former region")
	})
}
