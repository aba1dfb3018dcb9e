package command

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const maxScriptSize = 1 << 20

// readScript returns the arguments that the file of -f holds.
func readScript(name string) ([]string, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxScriptSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxScriptSize {
		return nil, fmt.Errorf("%s: larger than 1 MiB, so not a list of arguments", name)
	}
	words, err := splitScript(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return words, nil
}

// tidy undoes what editors and web pages do to a command line.
var tidy = strings.NewReplacer(
	"\r\n", "\n", "\r", "\n",
	"\x1a", "", // DOS's end of file
	"\ufeff", "", "\u200b", "", "\u200c", "", "\u200d", "", "\u200e", "", "\u200f", "", "\u2060", "", "\u00ad", "",
	"\u2010", "-", "\u2011", "-", "\u2012", "-", "\u2013", "-", "\u2212", "-", "\u2014", "--",
)

// splitScript splits a file into words. A word that starts with # begins a
// comment. So that a command copied from a shell script works, a backslash may
// end a line, quotes may surround a word, and the program's name may come first.
func splitScript(content []byte) ([]string, error) {
	var words []string
	for number, line := range strings.Split(tidy.Replace(decodeText(content)), "\n") {
		line = strings.TrimSuffix(strings.TrimSpace(line), `\`)
		for word := range strings.FieldsSeq(line) {
			if strings.HasPrefix(word, "#") {
				break
			}
			if !utf8.ValidString(word) || strings.ContainsFunc(word, unicode.IsControl) {
				return nil, fmt.Errorf("line %d: %q is not text: save the file as UTF-8", number+1, word)
			}
			words = append(words, strings.Trim(word, "\"'\u2018\u2019\u201c\u201d"))
		}
	}
	if len(words) > 0 && path.Base(words[0]) == "dapltest" {
		words = words[1:]
	}
	if len(words) == 0 {
		return nil, errors.New("holds no arguments")
	}
	return words, nil
}

// decodeText converts UTF-16, which shows by its byte order mark or by a zero
// byte in its first character. It leaves anything else alone.
func decodeText(content []byte) string {
	var order binary.ByteOrder
	switch {
	case len(content) < 2:
		return string(content)
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}) || content[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xfe, 0xff}) || content[0] == 0:
		order = binary.BigEndian
	default:
		return string(content)
	}
	units := make([]uint16, len(content)/2)
	for i := range units {
		units[i] = order.Uint16(content[2*i:])
	}
	return string(utf16.Decode(units))
}
