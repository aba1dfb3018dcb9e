package registry

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/udapl/udapl/internal/textfile"
)

// maxName is DAT_NAME_MAX_LENGTH, less C's terminator.
const maxName = 255

// entry is a well-formed line of dat.conf.
type entry struct {
	line      int
	name      string
	api       string // in lower case, such as "u2.0"
	isDefault bool
	library   string
	params    string // what the library is to open
}

// Problem is a malformed line of dat.conf.
type Problem struct {
	File string
	Line int
	Err  error

	name string // the line's first field
}

func (p Problem) Error() string { return fmt.Sprintf("%s:%d: %v", p.File, p.Line, p.Err) }

// The fields of a line.
const (
	fieldName = iota
	fieldAPI
	fieldThreadSafety
	fieldDefault
	fieldLibrary
	fieldProviderVersion
	fieldParams
	fieldPlatform // unused, and C's manual page leaves it out, so it may be missing
	fieldCount
)

var fieldRules = [fieldPlatform]struct {
	title, want string
	pattern     *regexp.Regexp
}{
	fieldName:            {"the adapter name", "a name", regexp.MustCompile(`\S`)},
	fieldAPI:             {"the API version", "one such as u2.0", regexp.MustCompile(`^(?i)[uk]\d+\.\d+$`)},
	fieldThreadSafety:    {"the thread safety", "threadsafe or nonthreadsafe", regexp.MustCompile(`^(?i)(non)?threadsafe$`)},
	fieldDefault:         {"the default flag", "default or nondefault", regexp.MustCompile(`^(?i)(non)?default$`)},
	fieldLibrary:         {"the provider library", "one such as libdaplofa.so.2", regexp.MustCompile(`\S`)},
	fieldProviderVersion: {"the provider version", "one such as dapl.2.0", regexp.MustCompile(`^[^.]+\.\d+\.\d+$`)},
	fieldParams:          {"the adapter parameters", `some such as "ib0 0"`, regexp.MustCompile(``)},
}

// parse reads a dat.conf. Each line is an entry, a problem, or blank but for a comment.
func parse(file string, data []byte) (entries []entry, problems []Problem) {
	for i, line := range lines(data) {
		fields, err := split(line)
		if err == nil && len(fields) == 0 {
			continue
		}
		// Only a comment may be in another encoding. Where it starts is known only if the line splits.
		if err == nil {
			err = cmp.Or(textfile.Check(strings.Join(fields, " ")), check(fields))
		} else {
			err = cmp.Or(textfile.Check(line), err)
		}
		if err != nil {
			problem := Problem{File: file, Line: i + 1, Err: err}
			if len(fields) > 0 {
				problem.name = fields[fieldName]
			}
			problems = append(problems, problem)
			continue
		}
		entries = append(entries, entry{
			line:      i + 1,
			name:      fields[fieldName],
			api:       strings.ToLower(fields[fieldAPI]),
			isDefault: strings.EqualFold(fields[fieldDefault], "default"),
			library:   fields[fieldLibrary],
			params:    fields[fieldParams],
		})
	}
	return entries, problems
}

func check(fields []string) error {
	for i, rule := range fieldRules {
		switch {
		case i == len(fields):
			return fmt.Errorf("the line ends before field %d, %s: an entry has eight fields on one line, with spaces between them", i+1, rule.title)
		case strings.ContainsFunc(fields[i], unicode.IsControl):
			return fmt.Errorf("field %d, %s, has a control character: %.40q", i+1, rule.title, fields[i])
		case !rule.pattern.MatchString(fields[i]):
			return fmt.Errorf("field %d, %s, is %.40q: want %s", i+1, rule.title, fields[i], rule.want)
		}
	}
	if len(fields) > fieldCount {
		return fmt.Errorf("field 9, %.40q, is one too many: quote a field that has spaces, and start a comment with #", fields[fieldCount])
	}
	if len(fields[fieldName]) > maxName {
		return fmt.Errorf("field 1, the adapter name, is longer than %d bytes", maxName)
	}
	return nil
}

// The quotes that people type or paste in place of the plain double one.
const (
	doubleQuotes = `"“”„‟«»″`
	singleQuotes = `'‘’‚‛`
)

// split cuts a line into its fields. A line that C can read means what it means
// to C, so the other kinds of quote count only where plain ones make no sense.
func split(line string) ([]string, error) {
	fields, stray, err := splitQuoted(line, `"`)
	if err == nil && !stray {
		return fields, nil
	}
	fields, _, err = splitQuoted(line, doubleQuotes, singleQuotes)
	return fields, err
}

// splitQuoted takes any mark of a kind to close a field that one of that kind
// opened. stray reports a bare field that starts with some other quote.
func splitQuoted(line string, kinds ...string) (fields []string, stray bool, err error) {
	// One field too many is enough to refuse the line, however long it is.
	for rest := []rune(line); len(fields) <= fieldCount; {
		for len(rest) > 0 && rest[0] == ' ' {
			rest = rest[1:]
		}
		if len(rest) == 0 || rest[0] == '#' {
			break
		}
		var field string
		kind := slices.IndexFunc(kinds, func(marks string) bool { return strings.ContainsRune(marks, rest[0]) })
		if kind >= 0 {
			field, rest, err = cutQuoted(rest[1:], kinds[kind])
			if err != nil {
				return fields, stray, fmt.Errorf("field %d %w", len(fields)+1, err)
			}
		} else {
			stray = stray || strings.ContainsRune(doubleQuotes+singleQuotes, rest[0])
			end := slices.IndexFunc(rest, func(r rune) bool { return r == ' ' || r == '#' })
			if end < 0 {
				end = len(rest)
			}
			field, rest = string(rest[:end]), rest[end:]
		}
		fields = append(fields, field)
	}
	return fields, stray, nil
}

func cutQuoted(text []rune, marks string) (field string, rest []rune, err error) {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		switch {
		case strings.ContainsRune(marks, text[i]):
			return out.String(), text[i+1:], nil
		case text[i] == '\\' && i+1 < len(text) && strings.ContainsRune(marks+`\`, text[i+1]):
			i++
		}
		out.WriteRune(text[i])
	}
	return "", nil, errors.New("opens a quote that the line does not close: an entry cannot continue on the next line")
}
