package scenario

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// The connections take turns, so that each message needs the one shared receive
// that the message before it used, on another endpoint.
const (
	sharedRounds      = 4
	sharedMessageSize = 200
)

func sendToSharedQueue(st *side) error {
	for _, conn := range st.Conns {
		if err := conn.Expect(slices.Repeat([]int{sharedMessageSize}, sharedRounds)...); err != nil {
			return err
		}
		if err := st.dial(conn); err != nil {
			return err
		}
	}
	for turn := range sharedRounds * len(st.Conns) {
		conn, message := st.Conns[turn%len(st.Conns)], sample(turn, sharedMessageSize)
		if err := conn.Send(message); err != nil {
			return err
		}
		if err := receive(conn, message); err != nil {
			return fmt.Errorf("echo %d: %w", turn+1, err)
		}
	}
	return st.Hangup()
}

func echoFromSharedQueue(st *side) error {
	buffer, err := st.Buffer(sharedMessageSize)
	if err != nil {
		return err
	}
	if err := st.shared.PostRecv(dat.Cookie(buffer.Length), buffer); err != nil {
		return err
	}
	for _, conn := range st.Conns {
		if err := conn.Answer(ep.AcceptOptions{}); err != nil {
			return err
		}
	}
	for turn := range sharedRounds * len(st.Conns) {
		conn := st.Conns[turn%len(st.Conns)]
		if err := conn.AwaitMessage(); err != nil {
			return err
		}
		if conn.Latest.Source != st.shared {
			return fmt.Errorf("the completion of message %d does not name the shared queue", turn+1)
		}
		message := bytes.Clone(buffer.Bytes())
		if err := st.shared.PostRecv(dat.Cookie(buffer.Length), buffer); err != nil {
			return err
		}
		if err := conn.Send(message); err != nil {
			return err
		}
	}
	return st.AwaitHangup()
}
