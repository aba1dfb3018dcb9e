package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Console is a tool's output. It is safe for concurrent use, and nothing printed
// through it can carry a control sequence to the terminal.
type Console struct {
	name           string
	stdout, stderr io.Writer
	terminal       bool // whether stderr is one

	mu       sync.Mutex
	jsonOnly bool
	drawn    int   // width of the progress line on the screen
	err      error // the first failure to write a result
}

// NewConsole returns the console of the tool called name.
func NewConsole(name string, stdout, stderr io.Writer) *Console {
	file, ok := stderr.(*os.File)
	return &Console{name: name, stdout: stdout, stderr: stderr, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

// ReserveStdout leaves standard output to [Console.JSON] alone.
func (c *Console) ReserveStdout() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.jsonOnly = true
}

// Printf prints a line for people: on standard output, or on standard error if
// that is reserved for JSON. It adds the newline.
func (c *Console) Printf(format string, args ...any) {
	line := safeLines(fmt.Sprintf(format, args...))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.jsonOnly {
		c.diagnostic(line)
	} else {
		c.result(line)
	}
}

// Warnf prints a line on standard error, after the tool's name.
func (c *Console) Warnf(format string, args ...any) {
	c.Errorf("%s: %s", c.name, fmt.Sprintf(format, args...))
}

// Errorf prints a line on standard error, as it is.
func (c *Console) Errorf(format string, args ...any) {
	line := safeLines(fmt.Sprintf(format, args...))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.diagnostic(line)
}

// JSON prints value on standard output, as one line.
func (c *Console) JSON(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result(escapeControls(string(text)))
	return c.err
}

// escapeControls escapes DEL and the C1 controls, which encoding/json leaves
// bare and terminals obey.
func escapeControls(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func (c *Console) result(line string) {
	c.erase()
	_, err := fmt.Fprintln(c.stdout, line)
	if err != nil && c.err == nil {
		c.err = fmt.Errorf("writing the results: %w", err)
	}
}

func (c *Console) diagnostic(line string) {
	c.erase()
	fmt.Fprintln(c.stderr, line)
}

func (c *Console) outputError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Safe returns text with each unprintable character, newlines included, as a Go
// escape. Use it on text from a peer or a file that is printed without %q.
func Safe(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

func safeLines(text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Safe(line)
	}
	return strings.Join(lines, "\n")
}
