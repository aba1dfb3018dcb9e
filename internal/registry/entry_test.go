package registry

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ours returns a dat.conf with an entry for this project's library for each name and parameter.
func ours(namesAndParameters ...string) string {
	var text strings.Builder
	for pair := range slices.Chunk(namesAndParameters, 2) {
		fmt.Fprintf(&text, "%q u2.0 threadsafe default /opt/%s dapl.2.0 %q \"\"\n", pair[0], Library, pair[1])
	}
	return text.String()
}

func TestOurLibraryTakesAnyNameOrTheFormOfC(t *testing.T) {
	for parameter, want := range map[string]found{
		"soft":           {"e", "soft", netip.Addr{}, true},
		"soft 0":         {"e", "soft", netip.Addr{}, true},
		"soft:192.0.2.1": {"e", "soft", ib0, true},
		"auto":           {"e", "mlx5_0", ib0, false},
		"ib1":            {"e", "rxe0", ib1, false},
		"ib1 0":          {"e", "rxe0", ib1, false},
		"2001:db8::1 0":  {"e", "rxe0", ib1, false},
		"node7-ib":       {"e", "mlx5_0", ib0, false},
		"node7-ib 0":     {"e", "mlx5_0", ib0, false},
		"mlx5_0:2":       {"e", "mlx5_0", ib0, false},
		"mlx5_0 2":       {"e", "mlx5_0", ib0, false},
		"rxe0 0":         {"e", "rxe0", ib1, false},
		"numeric":        {"e", "rxe0", ib1, false},
		"two words":      {"e", "soft", netip.Addr{}, true},
	} {
		h := cluster(t, ours("e", parameter, "two words", "soft")+siteConf)
		assert.Equal(t, want, mustResolve(t, h, "e"), parameter)
	}
	sameName := cluster(t, ours("ib1", "ib1 0"))
	assert.Equal(t, found{"ib1", "rxe0", ib1, false}, mustResolve(t, sameName, "ib1"))
}

func TestAnEntryThatLeadsNowhereIsUnusable(t *testing.T) {
	text := ours("self", "self", "a", "b", "b", "a 0", "lost", "nothing", "down", "mlx5_0 1")
	for i := range 2 * maxChain {
		text += ours(fmt.Sprint("link", i), fmt.Sprint("link", i+1))
	}
	h := cluster(t, text)
	listing, err := h.search().list()
	require.NoError(t, err)
	for name, want := range map[string]string{
		"self":  `leads back to itself, by way of ["self" "self"]`,
		"a":     `leads back to itself, by way of ["a" "b" "a"]`,
		"lost":  `no such adapter "nothing"`,
		"down":  "the link is down",
		"link0": "more than 8 other entries",
	} {
		_, err := h.resolve(name)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, ErrUnknown)
		i := slices.IndexFunc(listing.Adapters, func(a Adapter) bool { return a.Name == name })
		require.ErrorContains(t, listing.Adapters[i].Err, want)
	}
}

func TestAutoSkipsEntriesThatLeadToAnEmbeddedDeviceOrToItself(t *testing.T) {
	h := cluster(t, ours("laptop", "soft", "indirect", "laptop", "any", "auto", "self", "self", "real", "ib1"))
	assert.Equal(t, found{"real", "rxe0", ib1, false}, mustResolve(t, h, "auto"))
}

// withKinds adds two embedded kinds that are not reserved, for one test.
func withKinds(t *testing.T) {
	original := kinds
	t.Cleanup(func() { kinds = original })
	busy := func(netip.Addr) error { return errors.New("the port is taken") }
	kinds = append(slices.Clone(kinds),
		embedded{name: "ib1"}, embedded{name: "rxe0"}, embedded{name: "fabric"}, embedded{name: "typo"},
		embedded{name: "wide"}, embedded{name: "narrow", needsAddr: true, check: busy})
}

func TestANewKindTakesNoNameFromAnythingElse(t *testing.T) {
	withKinds(t)
	h := cluster(t, siteConf)
	for _, name := range []string{"ib1", "rxe0", "fabric"} {
		assert.False(t, mustResolve(t, h, name).embedded, name)
		assert.Equal(t, found{name + ":192.0.2.1", name, ib0, true}, mustResolve(t, h, name+":192.0.2.1"))
	}
	_, err := h.resolve("typo")
	require.ErrorContains(t, err, "field 4")

	assert.Equal(t, found{"wide", "wide", netip.Addr{}, true}, mustResolve(t, h, "wide"))
	_, err = h.resolve("narrow")
	require.ErrorContains(t, err, "as in narrow:127.0.0.1")
}

func TestEveryKindIsListedByANameThatOpensIt(t *testing.T) {
	withKinds(t)
	listing, err := cluster(t, siteConf).search().list()
	require.NoError(t, err)
	listed := map[string]error{}
	for _, adapter := range listing.Adapters {
		listed[adapter.Name] = adapter.Err
	}
	assert.Contains(t, listed, "wide")
	assert.Contains(t, listed, "fabric:0.0.0.0")
	assert.EqualError(t, listed["narrow:198.51.100.1"], "the port is taken")
}
