//go:build linux && !udapl_portable

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/udapl/udapl/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Roles{"redirect": main}) }

func TestOutput(t *testing.T) {
	p := testenv.StartSelf(t, "redirect", "-adapter", testenv.EmbeddedRoCE.Name)
	require.Zero(t, p.Wait())
	assert.Equal(t, "front: redirecting to queue pair 77, Q_Key 0x12345678, P_Key 0x8005\nback: accepting\nback: received \"hello through the back door\"\n", p.Output())
}

func TestCapture(t *testing.T) {
	capture := testenv.StartCapture(t, testenv.EmbeddedRoCE.Addr)
	require.Zero(t, testenv.StartSelf(t, "redirect", "-adapter", testenv.EmbeddedRoCE.Name).Wait())
	packets := capture.Decode("infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.p_key", "infiniband.deth.q_key",
		"infiniband.mad.attributeid", "infiniband.cm.rej.reason", "infiniband.cm.rej.ari", "infiniband.cm.req.pkey")
	// A slow machine repeats some.
	const thenLater = `\n(.*\n)*`
	assert.Regexp(t, `^100 0x000001 65535 0x0*80010000 0x0010 0xffff`+thenLater+ // REQ
		`100 0x000001 65535 0x0*80010000 0x0012 0x0018 0102(00){28}80050000004d12345678(00){32}`+thenLater+ // REJ, with its ClassPortInfo
		`100 0x00004d 32773 0x0*12345678 0x0010 0x8005`+thenLater+ // REQ
		`100 0x000001 32773 0x0*80010000 0x0013`+thenLater+ // REP
		`100 0x00004d 32773 0x0*12345678 0x0014`+thenLater+ // RTU
		`4 0x\w+ 32773`+thenLater+ // the message
		`17 0x\w+ 32773`+thenLater+ // its ACK
		`100 0x00004d 32773 0x0*12345678 0x0015`+thenLater+ // DREQ
		`100 0x000001 32773 0x0*80010000 0x0016\n`, packets) // DREP
}
