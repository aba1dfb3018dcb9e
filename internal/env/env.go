// Package env reads the numeric DAPL_* variables of C uDAPL.
package env

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Int returns the value of the variable name, or byDefault if it is unset or
// blank. As in C, a number may be decimal, octal with 0 or hexadecimal with 0x.
func Int(name string, byDefault, least, most int64) (int64, error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return byDefault, nil
	}
	value, err := strconv.ParseInt(text, 0, 64)
	if err != nil || value < least || value > most {
		return 0, fmt.Errorf("%s is %q; set it to a whole number from %d to %d, or unset it", name, text, least, most)
	}
	return value, nil
}
