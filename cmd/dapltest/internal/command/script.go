package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"unicode"

	"github.com/udapl/udapl/internal/textfile"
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
	for number, line := range strings.Split(tidy.Replace(textfile.Decode(content)), "\n") {
		line = strings.TrimSuffix(strings.TrimSpace(line), `\`)
		for word := range strings.FieldsSeq(line) {
			if strings.HasPrefix(word, "#") {
				break
			}
			if err := textfile.Check(word); err != nil {
				return nil, fmt.Errorf("line %d: %w", number+1, err)
			}
			if strings.ContainsFunc(word, unicode.IsControl) {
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
