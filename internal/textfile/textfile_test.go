package textfile

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

var samples = map[string]string{
	"":                                 "",
	"caf\u00e9 \x96x caf\xe9":          "caf\u00e9 \u2013x caf\u00e9",
	"a\x00b\x00":                       "ab",
	"\x00a\x00b":                       "ab",
	"\xff\xfe\x13\x20":                 "\ufeff\u2013",
	"\xfe\xff\x20\x13":                 "\ufeff\u2013",
	"\xff\xfe\x00\x00a\x00\x00\x00":    "\ufeffa",
	"\x00\x00\xfe\xff\x00\x00\x00\x61": "\ufeffa",
}

func TestDecode(t *testing.T) {
	for data, want := range samples {
		assert.Equal(t, want, Decode([]byte(data)), "%q", data)
	}
}

func FuzzDecode(f *testing.F) {
	for data := range samples {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) { assert.True(t, utf8.ValidString(Decode(data))) })
}
