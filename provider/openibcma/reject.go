package openibcma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/udapl/udapl/dat"
	"github.com/udapl/udapl/internal/device"
)

// word starts the private data of a rejection, and says who sent it. Nothing else
// can: the status differs by transport, and RoCE pads the length. An application's
// data always comes after a word, so it cannot pass for another.
type word string

const (
	wordSize = 4

	applicationWord word = "\x02\x00\x02\x00" // C uDAPL's: the DAT and provider versions
	backlogWord     word = "uDB\x01"
	redirectWord    word = anyRedirect + "\x01" // the last byte is the version
	anyRedirect     word = "uDR"
)

func (w word) starts(data []byte) bool { return bytes.HasPrefix(data, []byte(w)) }

// After its word, a redirect has a ClassPortInfo, an IPv6 or IPv4-mapped address,
// and a port. All is big-endian, and a zero field means no change.
const (
	classPortInfoSize = 72
	addrSize          = 16
	redirectSize      = wordSize + classPortInfoSize + addrSize + 2
)

// Offsets in InfiniBand's ClassPortInfo.
const (
	atBaseVersion  = 0
	atClassVersion = 1
	atGID          = 8
	atClass        = 24 // traffic class (8 bits), service level (4), flow label (20)
	atLID          = 28
	atPKey         = 30
	atQP           = 32 // the low 24 bits
	atQKey         = 36

	madBaseVersion = 1
	cmClassVersion = 2

	maxQP        = 1<<24 - 1
	maxSL        = 1<<4 - 1
	maxFlowLabel = 1<<20 - 1
)

func checkWidths(path dat.Path) error {
	if path.QP > maxQP || path.SL > maxSL || path.FlowLabel > maxFlowLabel {
		return errors.New("the path's QP, SL or FlowLabel exceeds its 24, 4 or 20 bits")
	}
	return nil
}

// encodeRedirect returns the record that goes in a rejection's private data.
func encodeRedirect(r dat.Redirect) ([]byte, error) {
	if r == (dat.Redirect{}) {
		return nil, errors.New("the redirect names no other place")
	}
	path := r.Path
	if err := checkWidths(path); err != nil {
		return nil, err
	}
	var info [classPortInfoSize]byte
	info[atBaseVersion], info[atClassVersion] = madBaseVersion, cmClassVersion
	copy(info[atGID:], path.GID[:])
	binary.BigEndian.PutUint32(info[atClass:], uint32(path.TrafficClass)<<24|uint32(path.SL)<<20|path.FlowLabel)
	binary.BigEndian.PutUint16(info[atLID:], path.LID)
	binary.BigEndian.PutUint16(info[atPKey:], path.PKey)
	binary.BigEndian.PutUint32(info[atQP:], path.QP)
	binary.BigEndian.PutUint32(info[atQKey:], path.QKey)
	addr := r.Addr.As16()
	data := append(append([]byte(redirectWord), info[:]...), addr[:]...)
	return binary.BigEndian.AppendUint16(data, r.Qualifier.Port()), nil
}

// classPortInfoOf returns that part of a whole record.
func classPortInfoOf(record []byte) []byte { return record[wordSize:][:classPortInfoSize] }

// carriesRedirect reports whether a rejection is a redirect, be it the CM's or a Go peer's.
func carriesRedirect(event *device.Event) bool {
	byCM := event.Reason == device.RejectPortCMRedirect || event.Reason == device.RejectPortRedirect
	return byCM || anyRedirect.starts(event.PrivateData)
}

// decodeRedirect reads a rejection that carries one. The CM's own information gives the
// path. A Go peer's record adds the address and the qualifier, and has the path too, for
// the CMs that do not pass their information up.
func decodeRedirect(event *device.Event) (*dat.Redirect, error) {
	var r dat.Redirect
	hasRecord := anyRedirect.starts(event.PrivateData)
	if hasRecord {
		var err error
		if r, err = decodeRecord(event.PrivateData); err != nil {
			return nil, err
		}
	}
	switch info := event.RejectInfo; {
	case event.Reason == device.RejectPortCMRedirect && len(info) >= classPortInfoSize:
		r.Path = decodeClassPortInfo(info)
	case event.Reason == device.RejectPortRedirect && len(info) >= len(r.Path.GID):
		r.Path = dat.Path{GID: [16]byte(info)}
	case !hasRecord:
		return nil, errors.New("the connection manager does not pass up where the redirect leads")
	}
	return &r, nil
}

func decodeRecord(record []byte) (dat.Redirect, error) {
	if !redirectWord.starts(record) {
		return dat.Redirect{}, errors.New("the redirect has a newer format; upgrade this side")
	}
	if len(record) < redirectSize {
		return dat.Redirect{}, fmt.Errorf("the redirect has %d bytes of %d", len(record), redirectSize)
	}
	place := record[wordSize+classPortInfoSize:]
	r := dat.Redirect{
		Path:      decodeClassPortInfo(classPortInfoOf(record)),
		Qualifier: dat.Qualifier(binary.BigEndian.Uint16(place[addrSize:])),
	}
	if addr := netip.AddrFrom16([addrSize]byte(place)).Unmap(); !addr.IsUnspecified() {
		r.Addr = addr
	}
	return r, nil
}

func decodeClassPortInfo(info []byte) dat.Path {
	class := binary.BigEndian.Uint32(info[atClass:])
	return dat.Path{
		GID:          [16]byte(info[atGID:]),
		LID:          binary.BigEndian.Uint16(info[atLID:]),
		PKey:         binary.BigEndian.Uint16(info[atPKey:]),
		QP:           binary.BigEndian.Uint32(info[atQP:]) & maxQP,
		QKey:         binary.BigEndian.Uint32(info[atQKey:]),
		SL:           uint8(class >> 20 & maxSL),
		TrafficClass: uint8(class >> 24),
		FlowLabel:    class & maxFlowLabel,
	}
}
