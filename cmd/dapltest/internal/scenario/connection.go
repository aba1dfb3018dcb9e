package scenario

import (
	"fmt"
	"slices"
	"time"

	"github.com/udapl/udapl/cmd/dapltest/internal/link"
	"github.com/udapl/udapl/cmd/internal/cli"
	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/ep"
)

// Private data, short enough for every transport.
var question, answer = sample(1, 40), sample(2, 100)

// checkQuestion returns the request for conn, which must carry the question.
func checkQuestion(conn *link.Conn) (dat.CR, error) {
	request, err := conn.AwaitRequest()
	if err != nil {
		return nil, err
	}
	param, err := request.Query()
	if err != nil {
		return nil, err
	}
	return request, samePrivateData(param.PrivateData, question)
}

func getRejected(st *side) error {
	_, err := st.conn.Dial(st.server, ep.ConnectOptions{PrivateData: question})
	event, err := ExpectFailure(err, dat.PeerRejected)
	if err != nil {
		return err
	}
	return samePrivateData(event.PrivateData, answer)
}

func reject(st *side) error {
	request, err := checkQuestion(st.conn)
	if err != nil {
		return err
	}
	return request.Reject(answer)
}

func timeOut(st *side) error {
	const limit = 300 * time.Millisecond
	start := time.Now()
	_, err := st.conn.Dial(st.server, ep.ConnectOptions{Timeout: limit})
	if _, err := ExpectFailure(err, dat.TimedOut); err != nil {
		return err
	}
	if took := time.Since(start); took < limit {
		return fmt.Errorf("a timeout of %v came after %v", limit, took)
	}
	// This releases the server, and shows that the adapter still connects.
	if err := st.dial(st.Conns[1]); err != nil {
		return err
	}
	return st.Hangup()
}

func ignoreFirst(st *side) error { return answerAndStay(st.Conns[1], nil) }

func answerAndStay(conn *link.Conn, privateData []byte) error {
	if err := conn.Answer(ep.AcceptOptions{PrivateData: privateData}); err != nil {
		return err
	}
	return expectDisconnect(conn)
}

func expectDisconnect(conn *link.Conn) error {
	event, err := conn.AwaitEnd()
	if err == nil && event.Number != dat.Disconnected {
		err = fmt.Errorf("want %v, but got: %w", dat.Disconnected, &cli.EventError{Event: event})
	}
	return err
}

func followRedirect(st *side) error {
	data, err := st.conn.Dial(st.server, ep.ConnectOptions{PrivateData: question})
	if err != nil {
		return err
	}
	if err := samePrivateData(data, answer); err != nil {
		return err
	}
	param, err := st.conn.Query()
	if err != nil {
		return err
	}
	if want := (st.server.First + 1).Port(); param.Remote.Port() != want {
		return fmt.Errorf("the endpoint says that it ended at %v, not at port %d", param.Remote, want)
	}
	if err := st.conn.Disconnect(dat.Graceful); err != nil {
		return err
	}
	return expectDisconnect(st.conn)
}

func redirect(st *side) error {
	request, err := checkQuestion(st.conn)
	if err != nil {
		return err
	}
	if err := request.Redirect(dat.Redirect{Qualifier: st.Conns[1].Qualifier}); err != nil {
		return err
	}
	if _, err := checkQuestion(st.Conns[1]); err != nil {
		return err
	}
	return answerAndStay(st.Conns[1], answer)
}

// A burst is long enough to be still on its way when the disconnect is asked for.
const (
	burst     = 8
	burstSize = 32 << 10
)

func leaveGracefully(st *side) error {
	requests := make([]dat.Request, burst)
	for i := range requests {
		var err error
		requests[i], err = st.conn.Stage(dat.OpSend, sample(i, burstSize))
		if err != nil {
			return err
		}
	}
	if err := st.dial(st.conn); err != nil {
		return err
	}
	if err := st.conn.Start(requests...); err != nil {
		return err
	}
	if err := st.conn.Disconnect(dat.Graceful); err != nil {
		return err
	}
	if err := st.conn.Settle(0); err != nil {
		return err
	}
	return expectDisconnect(st.conn)
}

func takeBurst(st *side) error {
	if err := st.conn.Expect(slices.Repeat([]int{burstSize}, burst)...); err != nil {
		return err
	}
	if err := st.conn.Answer(ep.AcceptOptions{}); err != nil {
		return err
	}
	for i := range burst {
		if err := receive(st.conn, sample(i, burstSize)); err != nil {
			return fmt.Errorf("message %d of %d: %w", i+1, burst, err)
		}
	}
	return expectDisconnect(st.conn)
}

func receive(conn *link.Conn, want []byte) error {
	message, err := conn.Receive()
	if err != nil {
		return err
	}
	return same("the message", message, want)
}

// unanswered are the sizes of receives that no message will fill. A receive's
// cookie is its size, which shows the order in which they are flushed.
var unanswered = []int{1, 2, 3, 4}

func leaveAbruptly(st *side) error {
	if err := st.conn.Expect(append([]int{len(answer)}, unanswered...)...); err != nil {
		return err
	}
	if err := st.dial(st.conn); err != nil {
		return err
	}
	// Without this, the disconnect could end the server's accept instead.
	if err := receive(st.conn, answer); err != nil {
		return err
	}
	if err := st.conn.Disconnect(dat.Abrupt); err != nil {
		return err
	}
	return expectFlush(st)
}

func beLeft(st *side) error {
	if err := st.conn.Expect(unanswered...); err != nil {
		return err
	}
	if err := st.conn.Answer(ep.AcceptOptions{}); err != nil {
		return err
	}
	if err := st.conn.Send(answer); err != nil {
		return err
	}
	return expectFlush(st)
}

// expectFlush checks that the unanswered receives are flushed in order, before
// the connection's final event.
func expectFlush(st *side) error {
	var flushed []int
	for {
		event, err := st.Next()
		switch {
		case err != nil:
			return fmt.Errorf("waiting for the disconnect: %w", err)
		case event.Op == dat.OpRecv && event.Status == dat.StatusFlushed:
			flushed = append(flushed, int(event.Cookie))
		case !event.Number.Final():
		case !slices.Equal(flushed, unanswered):
			return fmt.Errorf("receives %v were flushed before %v, not %v", flushed, event.Number, unanswered)
		default:
			return expectDisconnect(st.conn)
		}
	}
}
