// Package textfile reads text as people's editors save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode returns data as UTF-8, from that or from UTF-16, UTF-32 or Windows-1252.
// It keeps a byte order mark.
func Decode(data []byte) string {
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")):
		return decodeUTF32(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return decodeUTF32(data, binary.BigEndian)
	case bytes.HasPrefix(data, []byte("\xff\xfe")), mostlyASCII16(data, binary.LittleEndian):
		return decodeUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")), mostlyASCII16(data, binary.BigEndian):
		return decodeUTF16(data, binary.BigEndian)
	}
	return decodeBytes(data)
}

// mostlyASCII16 recognises UTF-16 that has no byte order mark.
func mostlyASCII16(data []byte, order binary.ByteOrder) bool {
	ascii := 0
	for rest := data; len(rest) >= 2; rest = rest[2:] {
		if unit := order.Uint16(rest); unit > 0 && unit < utf8.RuneSelf {
			ascii++
		}
	}
	return ascii > len(data)/4
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

func decodeUTF32(data []byte, order binary.ByteOrder) string {
	runes := make([]rune, len(data)/4)
	for i := range runes {
		runes[i] = rune(order.Uint32(data[4*i:]))
	}
	return string(runes)
}

// windows1252 holds that code page's characters 0x80 to 0x9f. The rest are Latin-1.
var windows1252 = []rune("€\ufffd‚ƒ„…†‡ˆ‰Š‹Œ\ufffdŽ\ufffd\ufffd‘’“”•–—˜™š›œ\ufffdžŸ")

// decodeBytes reads UTF-8, and takes each byte that is not UTF-8 as Windows-1252,
// since a file that several people edited can hold both.
func decodeBytes(data []byte) string {
	var text strings.Builder
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			if r = rune(data[0]); r < 0xa0 {
				r = windows1252[r-0x80]
			}
		}
		text.WriteRune(r)
		data = data[size:]
	}
	return text.String()
}
