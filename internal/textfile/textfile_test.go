package textfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUTF8AndMarkedUTF16AreRead(t *testing.T) {
	for data, want := range map[string]string{
		"":                 "",
		"caf\u00e9":        "caf\u00e9",
		"\ufeffcaf\u00e9":  "caf\u00e9",
		"\xff\xfe\x13\x20": "\u2013",
		"\xfe\xff\x20\x13": "\u2013",
	} {
		text := Decode([]byte(data))
		assert.Equal(t, want, text, "%q", data)
		assert.NoError(t, Check(text), "%q", data)
	}
}

func TestOtherEncodingsAreRefused(t *testing.T) {
	for encoding, data := range map[string]string{
		"Windows-1252":              "caf\xe9",
		"Windows-1252 after a mark": "\ufeffcaf\xe9",
		"UTF-16LE with no mark":     "a\x00b\x00",
		"UTF-16BE with no mark":     "\x00a\x00b",
		"UTF-32LE":                  "\xff\xfe\x00\x00a\x00\x00\x00",
		"UTF-32BE":                  "\x00\x00\xfe\xff\x00\x00\x00a",
	} {
		assert.ErrorIs(t, Check(Decode([]byte(data))), ErrEncoding, encoding)
	}
}
