package registry

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	middle = " u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "
	clean  = "# café\nnet-a" + middle + `"ib0 0" ""` + "\n\nnet-b" + middle + `"eth2 0" "" # spare` + "\n"
)

func encode16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func encode32(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, r := range text {
		data = order.AppendUint32(data, uint32(r))
	}
	return string(data)
}

func savedForms() map[string]string {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	return map[string]string{
		"clean":              clean,
		"no final newline":   strings.TrimSpace(clean),
		"CRLF":               replace("\n", "\r\n"),
		"CRLF twice over":    replace("\n", "\r\r\n"),
		"CR":                 replace("\n", "\r"),
		"DOS end of file":    clean + "\x1a",
		"zero padding":       clean + "\x00\x00\x00",
		"UTF-8 marks":        "\ufeff" + replace("net-b", "\ufeffnet-b"),
		"UTF-16LE":           encode16("\ufeff"+replace("\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":           encode16("\ufeff"+clean, binary.BigEndian),
		"Latin-1 comments":   replace("é", "\xe9", "spare", "\x93spare\x94"),
		"tabs":               replace(" ", "\t"),
		"no-break spaces":    replace(" ", "\u00a0"),
		"ideographic spaces": replace(" ", "\u3000", "#", "＃", `"`, "＂"),
		"zero-width spaces":  replace(".", "\u200b."),
		"curly quotes":       replace(` "`, " “", `"`, "”"),
		"half curly":         replace(`0"`, "0”"),
		"low quotes":         replace(` "`, " „", `"`, "“"),
		"single quotes":      replace(`"`, "'"),
		"dashes":             replace("-", "–"),
		"capitals":           replace("u2", "U2", "default", "DEFAULT", "nonthreadsafe", "NonThreadSafe"),
		"seven fields":       replace(` ""`, ""),
		"all quoted":         replace("default", `"default"`, "net-a", `"net-a"`),
	}
}

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	want := []entry{
		{line: 2, name: "net-a", api: "u2.0", isDefault: true, library: "libdaplofa.so.2", params: "ib0 0"},
		{line: 4, name: "net-b", api: "u2.0", isDefault: true, library: "libdaplofa.so.2", params: "eth2 0"},
	}
	for form, text := range savedForms() {
		entries, problems := parse("f", []byte(text))
		assert.Empty(t, problems, form)
		assert.Equal(t, want, entries, form)
	}
}

func TestOtherEncodingsAreNamedAndNeverMisread(t *testing.T) {
	for encoding, text := range map[string]string{
		"UTF-16LE, no mark":   encode16(clean, binary.LittleEndian),
		"UTF-16BE, no mark":   encode16(clean, binary.BigEndian),
		"UTF-32LE":            encode32("\ufeff"+clean, binary.LittleEndian),
		"UTF-32BE":            encode32("\ufeff"+clean, binary.BigEndian),
		"Windows-1252 quotes": strings.NewReplacer(` "`, "\xa0\x93", `"`, "\x94").Replace(clean),
		"one such quote":      strings.ReplaceAll(clean, ` 0" ""`, " 0\x94"),
		"Windows-1252 names":  strings.ReplaceAll(clean, "-", "\x96"),
	} {
		entries, problems := parse("f", []byte(text))
		assert.Empty(t, entries, encoding)
		require.NotEmpty(t, problems, encoding)
		for _, problem := range problems {
			require.ErrorContains(t, problem, "save the file as UTF-8", encoding)
		}
		_, err := cluster(t, text).resolve("net-a")
		require.ErrorContains(t, err, "save the file as UTF-8", encoding)
	}
}

func TestQuoting(t *testing.T) {
	for line, want := range map[string][]string{
		`a "b c" ""`:             {"a", "b c", ""},
		`"a # b"# c "`:           {"a # b"},
		`a#b`:                    {"a"},
		`"a \"b\" \\" C:\x\y`:    {`a "b" \`, `C:\x\y`},
		`"C:\x"`:                 {`C:\x`},
		`"the “east” wing" it's`: {"the “east” wing", "it's"},
		`“it’s” “”`:              {"it’s", ""},
		`  # “ \`:                nil,
	} {
		fields, err := split(line)
		require.NoError(t, err, line)
		assert.Equal(t, want, fields, line)
	}
}

func TestABadLineIsNamedAndSpoilsNoOther(t *testing.T) {
	good := "x" + middle + `"ib0 0" ""`
	for line, want := range map[string]string{
		"x u2.0 threadsafe":                               "ends before field 4, the default flag",
		strings.Replace(good, "u2.0", "2.0", 1):           `field 2, the API version, is "2.0"`,
		strings.Replace(good, "nonthreadsafe ", "", 1):    `field 3, the thread safety, is "default"`,
		strings.Replace(good, "default", "yes", 1):        `field 4, the default flag, is "yes"`,
		strings.Replace(good, "libdaplofa.so.2", `""`, 1): "field 5, the provider library",
		strings.Replace(good, "dapl.2.0", "dapl", 1):      "field 6, the provider version",
		"x" + middle + `"ib0`:                             "field 7 opens a quote",
		"x" + middle + `ib0 0 ""`:                         "one too many",
		`""` + good[1:]:                                   "field 1, the adapter name",
		"\x1b[2J" + good:                                  `control character: "\x1b[2Jx"`,
		strings.Repeat("x", maxName) + good:               "longer than 255 bytes",
	} {
		entries, problems := parse("f", []byte(good+"\n"+line+"\n"+good))
		assert.Len(t, entries, 2, line)
		require.Len(t, problems, 1, line)
		assert.True(t, strings.HasPrefix(problems[0].Error(), "f:2: "), problems[0])
		assert.ErrorContains(t, problems[0], want)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range savedForms() {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, problems := parse("f", data)
		var seen []int
		for _, e := range entries {
			require.NotEmpty(t, e.name)
			require.LessOrEqual(t, len(e.name), maxName)
			_ = e.check()
			seen = append(seen, e.line)
		}
		for _, problem := range problems {
			require.NotContains(t, problem.Error(), "\n")
			seen = append(seen, problem.Line)
		}
		// Each line that says anything is accounted for, once.
		var want []int
		for i, line := range lines(data) {
			if line = strings.TrimLeft(line, " "); line != "" && line[0] != '#' {
				want = append(want, i+1)
			}
		}
		slices.Sort(seen)
		require.Equal(t, want, seen)
	})
}
