package dtest

import "time"

// What the C dtest puts in its buffers, and so what can be checked against it.
const (
	cImmediate = 0x7777
	// C's source is full of one letter and its target of another, under short texts.
	cSourceFill = 'b'
	cTargetFill = 'a'
	cTextRoom   = 64
	cIdleText   = "blah, blah, blah\n\x00"
)

// C's exchange has no message for two things, so its peer can only leave it time.
const (
	// cReadPause lets C put a text in the buffer that is about to be read. A
	// change during the read could fail iWARP's CRC.
	cReadPause = 50 * time.Millisecond
	// cPingPause lets C post its receives. It waits as long itself.
	cPingPause = time.Second
)

// cPingByte is the first byte of each message.
var cPingByte = map[role]byte{roleClient: 0x55, roleServer: 0xaa}

// cEchoFills are what fills the first four of every five rounds of -D. The fifth is random.
var cEchoFills = []byte{0x00, 0xff, 0x55, 0xaa}

func cWriteText(from role) string { return string(from) + " RDMA write data...\x00" }
func cReadText(from role) string  { return string(from) + " RDMA read data...\x00" }

// verifyCWrite checks what C wrote to data, whose first bytes were saved in head.
func verifyCWrite(head, data []byte, from role, immediate bool) error {
	if immediate { // C then counts its writes after the text, and in the last byte
		data = data[:len(data)-1]
	}
	text := cWriteText(from)
	for i := range min(len(text)-1, len(data)) {
		// A C server starts on its next test while its last writes are still going.
		if head[i] != text[i] && (i >= len(cIdleText) || head[i] != cIdleText[i]) {
			return corrupt(i, head[i], text[i])
		}
	}
	return verifyAll(data, cTextRoom, cSourceFill)
}

// verifyCRead checks what was read from C: after C's text, what this end wrote there.
func verifyCRead(data []byte, reader role, wrote bool) (coverage, error) {
	switch {
	case len(data) <= cTextRoom:
		return noBytes, nil
	case wrote:
		return someBytes, pattern{test: testWrite, from: reader}.verify(data, cTextRoom)
	}
	return someBytes, verifyAll(data, cTextRoom, cTargetFill)
}
