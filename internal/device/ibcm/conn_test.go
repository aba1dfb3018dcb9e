package ibcm

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/device"
)

var wholeLife = []device.EventKind{device.Established, device.Disconnected, device.TimewaitExit}

func TestTermsCross(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		requests := b.listen(Endpoint{}, 1)
		active := a.connect(b, Address{TrafficClass: 8}, 10, 1, 2, 3)
		passive := <-requests
		assert.Equal(n.t, netip.AddrPortFrom(a.addr, 1000), passive.request.From)
		data := append([]byte{1, 2, 3}, make([]byte, MaxConnectData-3)...)
		assert.Equal(n.t, Terms{QP: 10, PSN: 100, ReadsIn: 1, ReadsOut: 2, PrivateData: data}, passive.request.Terms)
		assert.Equal(n.t, Route{MTU: MTU4096, PKey: device.DefaultPKey, TrafficClass: 8, AckTimeout: 17}, passive.request.Route)

		reply := Terms{QP: 20, PSN: 200, ReadsIn: 2, ReadsOut: 1, RNRRetries: 7, SRQ: true, PrivateData: make([]byte, MaxAcceptData+1)}
		require.ErrorIs(n.t, passive.Accept(reply), syscall.EINVAL)
		reply.PrivateData = append(make([]byte, MaxAcceptData-1), 9)
		require.NoError(n.t, passive.Accept(reply))
		n.run(time.Second)
		assert.Equal(n.t, reply, active.event(0).Terms)
		active.Destroy()
		passive.Destroy()
	})
}

func TestAnyOneMessageMayBeLost(t *testing.T) {
	for _, lost := range []kind{req, rep, rtu, dreq, drep} {
		t.Run(fmt.Sprintf("%#x", uint16(lost)), func(t *testing.T) {
			simulate(t, func(n *network, a, b *host) {
				n.loseFirst(lost)
				active, passive := n.establish(a, b, b.listen(Endpoint{}, 2))
				require.NoError(n.t, active.Disconnect())
				n.run(time.Second)
				n.expect(active, device.Established)
				require.NoError(n.t, passive.Disconnect())
				n.run(5 * time.Second)
				n.expect(active, wholeLife...)
				n.expect(passive, wholeLife...)
				require.NoError(n.t, active.event(1).Err)
			})
		})
	}
}

func TestCrossedDisconnectsEndInTimewait(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		active, passive := n.establish(a, b, b.listen(Endpoint{}, 1))
		require.NoError(n.t, active.Disconnect())
		require.NoError(n.t, passive.Disconnect())
		n.run(Timeout(17).Duration())
		n.expect(active, wholeLife[:2]...)
		n.run(latency)
		n.expect(active, wholeLife...)
		n.expect(passive, wholeLife...)
	})
}

func TestSilence(t *testing.T) {
	for _, lost := range []kind{req, rep, dreq} {
		simulate(t, func(n *network, a, b *host) {
			requests := b.listen(Endpoint{}, 1)
			var waiting *end
			want := []device.EventKind{device.Unreachable}
			cut := func() { n.lose(func(datagram) bool { return true }) }
			switch lost {
			case req:
				cut()
				waiting = a.connect(b, Address{}, 10)
			case rep:
				a.connect(b, Address{}, 10)
				waiting = <-requests
				cut()
				require.NoError(n.t, waiting.Accept(Terms{QP: 20}))
			default:
				var passive *end
				waiting, passive = n.establish(a, b, requests)
				defer passive.Destroy()
				cut()
				require.NoError(n.t, waiting.Disconnect())
				want = wholeLife[:2]
			}
			n.run(answerLimit - 1)
			require.Len(n.t, waiting.kinds(), len(want)-1)
			n.run(1)
			n.expect(waiting, want...)
			require.ErrorIs(n.t, waiting.event(len(want)-1).Err, syscall.ETIMEDOUT)
			assert.Greater(n.t, len(n.all(lost)), maxRetries)
		})
	}
}

func TestMRAKeepsASlowAnswerAlive(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		requests := b.listen(Endpoint{}, 2)
		active := a.connect(b, Address{}, 10)
		n.run(10 * answerLimit)
		require.Len(n.t, requests, 1)
		assert.NotEmpty(n.t, n.all(mra))
		passive := <-requests
		require.NoError(n.t, passive.Accept(Terms{QP: 20}))
		n.run(time.Second)
		n.expect(active, device.Established)
		active.Destroy()
		passive.Destroy()
	})
}

func TestALostRejectionIsRepeated(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		n.loseFirst(rej)
		requests := b.listen(Endpoint{}, 2)
		active := a.connect(b, Address{}, 10)
		passive := <-requests
		require.NoError(n.t, passive.Reject(device.RejectPortCMRedirect, []byte("where"), []byte("why")))
		passive.Destroy()
		n.run(time.Second)
		n.expect(active, device.Rejected)
		event := active.event(0)
		assert.Equal(n.t, device.RejectPortCMRedirect, event.Reason)
		assert.Equal(n.t, "where", string(event.Info))
		assert.Equal(n.t, "why\x00", string(event.Terms.PrivateData[:4]))
		assert.Empty(n.t, requests)
	})
}

func TestARejectionIsRememberedWhileAnMRAKeepsItsPeerAsking(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		requests := b.listen(Endpoint{}, 2)
		active := a.connect(b, Address{}, 10)
		passive := <-requests
		n.run(time.Second)
		require.NotEmpty(n.t, n.all(mra))

		n.lose(func(d datagram) bool { return d.kind == rej })
		require.NoError(n.t, passive.Reject(device.RejectConsumer, nil, nil))
		n.run(serviceTimeout.Duration() + answerLimit - 2*responseTimeout.Duration())
		require.Empty(n.t, requests, "the request came twice")
		n.lose(func(datagram) bool { return false })
		n.run(answerLimit)
		n.expect(active, device.Rejected)
	})
}

func TestCancel(t *testing.T) {
	for _, heard := range []bool{true, false} {
		simulate(t, func(n *network, a, b *host) {
			requests := b.listen(Endpoint{}, 1)
			active := a.connect(b, Address{}, 10)
			passive := <-requests
			if !heard {
				n.loseFirst(rej)
			}
			active.Destroy()
			n.run(time.Second)
			err := passive.Accept(Terms{QP: 20})
			assert.Equal(n.t, heard, err != nil)
			n.run(time.Second)
			n.expect(passive, device.Rejected)
		})
	}
}

func TestDataStandsInForTheRTU(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		n.lose(func(d datagram) bool { return d.kind == rtu })
		requests := b.listen(Endpoint{}, 1)
		defer a.connect(b, Address{}, 10).Destroy()
		passive := <-requests
		require.NoError(n.t, passive.Accept(Terms{QP: 20}))
		n.run(time.Second)
		n.expect(passive)
		passive.Notify()
		n.expect(passive, device.Established)
		passive.Destroy()
	})
}

func TestStaleConnection(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		requests := b.listen(Endpoint{}, 1)
		_, old := n.establish(a, b, requests)
		a.Close() // as if its process had died
		again := a.connect(b, Address{}, 10)
		n.run(time.Second)
		n.expect(again, device.Rejected)
		assert.Equal(n.t, device.RejectStale, again.event(0).Reason)
		n.expect(old, wholeLife...)
		active, passive := n.establish(a, b, requests)
		active.Destroy()
		passive.Destroy()
	})
}

func TestADestroyedConnectionStillTellsItsPeer(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		active, passive := n.establish(a, b, b.listen(Endpoint{}, 1))
		n.loseFirst(dreq)
		active.Destroy()
		time.AfterFunc(time.Second, passive.Destroy)
		start := time.Now()
		a.Drain(context.Background())
		assert.Equal(n.t, time.Second+latency, time.Since(start))
		n.expect(passive, wholeLife[:2]...)
		n.expect(active, device.Established)
	})
}

func TestRedirectedRequest(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		requests := b.listen(Endpoint{QP: 77, QKey: 0x1234, PKey: 0x8005}, 1)
		via := Address{LID: 9, QP: 77, QKey: 0x1234, PKey: 0x8005, SL: 2}
		active := a.connect(b, via, 10)
		passive := <-requests
		require.NoError(n.t, passive.Accept(Terms{QP: 20}))
		n.run(time.Second)
		require.NoError(n.t, passive.Disconnect())
		require.NoError(n.t, active.Disconnect())
		n.run(time.Second)
		n.expect(passive, wholeLife...)

		via.GID = b.addr.As16()
		request := n.all(req)[0]
		assert.Equal(n.t, via, request.to)
		assert.Equal(n.t, via, n.all(rtu)[0].to)
		assert.Equal(n.t, via.GID, request.remoteGID)
		assert.Equal(n.t, via.LID, request.remoteLID)
		assert.Equal(n.t, via.PKey, request.route.PKey)
		assert.Equal(n.t, device.QPNum(77), n.all(rep)[0].source)

		for name, wrong := range map[string]Address{
			"queue pair": {QP: 78, QKey: 0x1234, PKey: 0x8005},
			"Q_Key":      {QP: 77, QKey: 0x1235, PKey: 0x8005},
			"P_Key":      {QP: 77, QKey: 0x1234, PKey: 0x8006},
		} {
			stray := a.connect(b, wrong, 11)
			n.run(answerLimit)
			assert.Equal(n.t, []device.EventKind{device.Unreachable}, stray.kinds(), name)
		}
		usual := a.connect(b, Address{}, 12)
		n.run(time.Second)
		assert.Equal(n.t, device.RejectNoListener, usual.event(0).Reason)
	})
}

func TestListenRefuses(t *testing.T) {
	simulate(t, func(n *network, _, b *host) {
		b.listen(Endpoint{QP: 5, QKey: 1}, 1)
		for at, want := range map[Endpoint]error{
			{QP: 5, QKey: 1}: syscall.EADDRINUSE, {QP: 5, QKey: 2}: syscall.EADDRINUSE,
			{QKey: 2}: syscall.EINVAL, {PKey: 0x8000}: syscall.EINVAL,
		} {
			_, err := b.Listen(at, testPort, nil)
			require.ErrorIs(n.t, err, want, "%+v", at)
		}
	})
}

// usualFrom is a peer's connection manager, as a datagram from it looks.
func usualFrom(gid GID) Address {
	return Address{GID: gid, QP: device.CMQueuePair, QKey: device.CMQKey, PKey: device.DefaultPKey}
}

func validRequest(a, b *host, id commID) *message {
	return &message{
		kind: req, localID: id, serviceID: serviceID(testPort), localGID: a.config.GID, remoteGID: b.config.GID,
		route: Route{MTU: MTU256, PKey: device.DefaultPKey},
		Terms: Terms{QP: device.QPNum(id), PrivateData: withIPHeader(netip.AddrPortFrom(a.addr, 1), b.addr, nil)},
	}
}

func TestBadRequests(t *testing.T) {
	for want, spoil := range map[device.RejectReason]func(*message){
		rejectInvalidCommID:     func(m *message) { m.localID = 0 },
		device.RejectNoListener: func(m *message) { m.serviceID += 1 << 32 },
		rejectInvalidTransport:  func(m *message) { m.transport = 1 },
		rejectInvalidGID:        func(m *message) { m.localGID[15]++ },
		RejectInvalidMTU:        func(m *message) { m.route.MTU = 6 },
		device.RejectConsumer:   func(m *message) { m.PrivateData[0] = 1 },
	} {
		simulate(t, func(n *network, a, b *host) {
			requests := b.listen(Endpoint{}, 1)
			m := validRequest(a, b, 1)
			spoil(m)
			b.Receive(usualFrom(a.config.GID), device.CMQueuePair, m.marshal())
			assert.Empty(n.t, requests)
			assert.Equal(n.t, want, n.all(rej)[0].reason)
		})
	}
}

func TestAnotherHostCannotEndAConnection(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		active, passive := n.establish(a, b, b.listen(Endpoint{}, 1))
		for _, k := range []kind{rej, dreq} {
			m := &message{kind: k, localID: active.localID, remoteID: passive.localID, Terms: Terms{QP: 20}}
			b.Receive(usualFrom(GID{15: 3}), device.CMQueuePair, m.marshal())
		}
		n.expect(passive, device.Established)
		active.Destroy()
		passive.Destroy()
	})
}

func TestAFloodOfRequestsLeavesLittle(t *testing.T) {
	simulate(t, func(n *network, a, b *host) {
		const room = 8
		n.lose(func(datagram) bool { return true })
		requests := b.listen(Endpoint{}, room)
		for id := range commID(4 * maxHistory) {
			b.Receive(usualFrom(a.config.GID), device.CMQueuePair, validRequest(a, b, id+1).marshal())
			require.LessOrEqual(n.t, len(b.conns), room)
			if id%2 == 0 {
				(<-requests).Destroy()
			}
		}
		assert.Len(n.t, b.history.order, maxHistory)
		for len(requests) > 0 {
			(<-requests).Destroy()
		}
	})
}
