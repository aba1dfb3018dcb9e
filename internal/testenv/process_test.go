package testenv

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMain(m *testing.M) {
	Main(m, Roles{
		"fail": func() {
			fmt.Print(os.Args[1])
			fmt.Fprint(os.Stderr, os.Args[2])
			os.Exit(3)
		},
		"stay": func() {
			fmt.Println("ready on 7471")
			time.Sleep(lifetime)
		},
	})
}

func TestChildGivesItsStatusAndOutput(t *testing.T) {
	child := StartSelf(t, "fail", "result", "complaint")
	assert.Equal(t, 3, child.Wait())
	assert.Equal(t, "result", child.Stdout())
	assert.Equal(t, "complaint", child.Stderr())
}

func TestChildEndsWithItsTest(t *testing.T) {
	var child *Process
	t.Run("owner", func(t *testing.T) {
		child = StartSelf(t, "stay")
		assert.Equal(t, "7471", child.Await(`ready on (\d+)\n`)[1])
	})
	assert.NotZero(t, child.Wait())
}
