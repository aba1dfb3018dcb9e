// Package textfile reads text as people's editors save it.
package textfile

import (
	"errors"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEncoding is the error of [Check].
var ErrEncoding = errors.New("this is not text in UTF-8, nor in UTF-16 with a byte order mark: save the file as UTF-8")

// Decode returns data as UTF-8, from that or from UTF-16 with a byte order mark.
// Pass each part that is not a comment to [Check].
func Decode(data []byte) string {
	// These decoders replace what they cannot read, and never fail.
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return string(text)
}

// Check refuses decoded text that was in another encoding. A code page leaves
// replacement characters, and unmarked UTF-16 or UTF-32 leaves zeros.
func Check(text string) error {
	if strings.ContainsAny(text, "\x00\ufffd") {
		return ErrEncoding
	}
	return nil
}
