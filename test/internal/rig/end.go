package rig

import (
	"cmp"

	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
	"github.com/udapl/udapl/evd"
	"github.com/udapl/udapl/ia"
)

// End is an endpoint, with the EVD that gets its connection events.
type End struct {
	*ep.EP
	Queue
	Host *Host
}

// NewEnd makes an endpoint, and an EVD for it unless config names one.
func (h *Host) NewEnd(config ep.Config) *End {
	h.t.Helper()
	if config.EVD == nil && config.ConnectionEVD == nil {
		config.EVD = h.NewQueue(evd.Config{}).EVD
	}
	endpoint, err := ep.New(h.Zone, config)
	require.NoError(h.t, err)
	return &End{endpoint, Queue{cmp.Or(config.ConnectionEVD, config.EVD), h.t}, h}
}

// Dial starts to connect to l.
func (e *End) Dial(l Listener, options ep.ConnectOptions) {
	e.t.Helper()
	require.NoError(e.t, e.Connect(l.Addr().Addr(), l.Qualifier(), options))
}

// Take accepts a request, and waits until this side is connected.
func (e *End) Take(request dat.CR) {
	e.t.Helper()
	require.NoError(e.t, e.Accept(request, ep.AcceptOptions{}))
	e.Expect(dat.Established)
}

// Join connects two endpoints, and takes their Established events.
func Join(client, server *End) {
	client.t.Helper()
	JoinWith(client, server, ep.ConnectOptions{})
}

// JoinWith is Join with the client's settings.
func JoinWith(client, server *End, options ep.ConnectOptions) {
	client.t.Helper()
	l := server.Host.Listen(ia.ListenOptions{})
	client.Dial(l, options)
	server.Take(l.Request())
	client.Expect(dat.Established)
	require.NoError(client.t, l.Close())
	require.NoError(client.t, l.EVD.Close())
}

// Recv posts a receive.
func (e *End) Recv(cookie dat.Cookie, segments ...dat.Segment) {
	e.t.Helper()
	require.NoError(e.t, e.PostRecv(cookie, segments...))
}

// Send posts a message.
func (e *End) Send(cookie dat.Cookie, segments ...dat.Segment) {
	e.t.Helper()
	require.NoError(e.t, e.PostSend(cookie, dat.CompletionDefault, segments...))
}

// Start posts requests, all of which must be taken.
func (e *End) Start(requests ...dat.Request) {
	e.t.Helper()
	n, err := e.Post(requests)
	require.NoError(e.t, err)
	require.Len(e.t, requests, n)
}

// Do posts a request, and waits for its success.
func (e *End) Do(request dat.Request) dat.Event {
	e.t.Helper()
	e.Start(request)
	return e.Done(request.Op, request.Cookie)
}

// Tell passes a message to peer. That shows that the connection works, and that peer
// has all that was written before. Neither may have an event queued or a receive posted.
func (e *End) Tell(peer *End) {
	e.t.Helper()
	const cookie, size = 0x7e11, 24
	message, inbox := e.Host.Data(size), peer.Host.Zeros(size)
	peer.Recv(cookie, inbox.All())
	e.Send(cookie, message.All())
	e.Done(dat.OpSend, cookie)
	peer.Done(dat.OpRecv, cookie)
	require.Equal(e.t, message.Bytes(), inbox.Bytes())
	require.NoError(e.t, message.Close())
	require.NoError(e.t, inbox.Close())
}

// Transfer returns a request with a peer's memory.
func Transfer(op dat.Op, cookie dat.Cookie, remote dat.Remote, segments ...dat.Segment) dat.Request {
	return dat.Request{Op: op, Cookie: cookie, Remote: remote, Segments: segments}
}
