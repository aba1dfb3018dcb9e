package datmsg

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/dat/internal/pool"
)

const (
	// pipelineDepth is how many pieces of one transfer may be in flight.
	pipelineDepth = 8
	atomicSize    = 8
)

func checkLength(length int, remote dat.Remote) error {
	if length > remote.Length {
		return fmt.Errorf("%w: %d bytes do not fit in remote memory of %d", dat.ErrLength, length, remote.Length)
	}
	return nil
}

// pipeline is the posted pieces of one transfer, oldest first.
type pipeline struct {
	pieces      [pipelineDepth]*operation
	first, next int
}

func (p *pipeline) count() int { return p.next - p.first }

func (p *pipeline) push(op *operation) {
	p.pieces[p.next%pipelineDepth] = op
	p.next++
}

func (p *pipeline) oldest() *operation { return p.pieces[p.first%pipelineDepth] }

// transfer reads or writes b, in pieces.
func (s *session) transfer(ctx context.Context, kind dat.Op, b []byte, remote dat.Remote) error {
	if err := checkLength(len(b), remote); err != nil {
		return err
	}
	if len(b) == 0 {
		return s.failure(ctx)
	}
	var p pipeline
	defer func() {
		for ; p.count() > 0; p.first++ {
			s.release(p.oldest())
		}
	}()
	for posted, done := 0, 0; done < len(b); {
		// Waiting for an operation while holding others could leave every call stuck.
		if posted < len(b) && (p.count() == 0 || p.count() < pipelineDepth && !s.operations.exhausted()) {
			op, err := s.startPiece(ctx, kind, b[posted:], remote.Slice(posted, len(b)-posted))
			if err != nil {
				return err
			}
			p.push(op)
			posted += op.length
			continue
		}
		op := p.oldest()
		if err := s.await(ctx, op); err != nil {
			return err
		}
		if kind == dat.OpRead {
			copy(b[done:], op.bytes())
		}
		done += op.length
		s.release(op)
		p.first++
	}
	if kind == dat.OpWrite && s.conn.Engine.IWARP() {
		// The writes have only reached TCP. The peer's device places them before it answers.
		var probe [1]byte
		return s.transfer(ctx, dat.OpRead, probe[:], s.Peer.Probe)
	}
	return nil
}

// startPiece posts a read or a write of as much of b as one buffer holds.
func (s *session) startPiece(ctx context.Context, kind dat.Op, b []byte, remote dat.Remote) (*operation, error) {
	op, err := s.reserve(ctx, s.poolFor(kind), len(b))
	if err != nil {
		return nil, err
	}
	if kind == dat.OpWrite {
		copy(op.bytes(), b)
	}
	s.post(op, dat.Request{Op: kind, Remote: remote})
	return op, nil
}

func (s *session) poolFor(kind dat.Op) *pool.Pool {
	if kind == dat.OpWrite {
		return s.conn.Engine.Pool
	}
	return s.conn.Engine.Staging
}

func (s *session) atomic(ctx context.Context, request dat.Request) (uint64, error) {
	if err := checkLength(atomicSize, request.Remote); err != nil {
		return 0, err
	}
	op, err := s.reserve(ctx, s.poolFor(request.Op), atomicSize)
	if err != nil {
		return 0, err
	}
	defer s.release(op)
	s.post(op, request)
	if err := s.await(ctx, op); err != nil {
		return 0, err
	}
	return binary.NativeEndian.Uint64(op.bytes()), nil
}
