package registry

import (
	"strings"
	"unicode"

	"github.com/udapl/udapl/internal/textfile"
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// lines returns the lines of a file as an editor shows them, whichever line ends
// it was saved with.
func lines(data []byte) []string {
	// Ctrl-Z ends a DOS file, and zeros pad one that was cut short.
	text := strings.TrimRight(textfile.Decode(data), "\x1a\x00")
	return strings.Split(plain(lineEnds.Replace(text)), "\n")
}

// plain undoes what word processors and web pages do to text without changing
// how it looks. Quotes are left to the parser, which knows where they are text.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n':
			return r
		case unicode.IsSpace(r):
			return ' '
		case unicode.Is(unicode.Cf, r): // byte order marks, zero-width spaces, soft hyphens
			return -1
		case r >= '‐' && r <= '―', r == '−':
			return '-'
		case r >= '！' && r <= '～': // full-width ASCII
			return r - '！' + '!'
		}
		return r
	}, text)
}
