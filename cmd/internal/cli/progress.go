package cli

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const redrawEvery = 500 * time.Millisecond

// Progress is a counter shown on the terminal during a long step. Counting costs
// one atomic operation, so a timed loop can afford it. A nil Progress does nothing.
type Progress struct {
	done atomic.Int64
	stop func()
}

// Progress starts to show how much of total is done. It returns nil unless
// standard error is a terminal. The caller must call [Progress.Stop].
func (c *Console) Progress(label string, total int) *Progress {
	if c == nil || !c.terminal {
		return nil
	}
	quit, gone := make(chan struct{}), make(chan struct{})
	p := &Progress{stop: sync.OnceFunc(func() { close(quit); <-gone })}
	go func() {
		defer close(gone)
		ticker := time.NewTicker(redrawEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				done := p.done.Load()
				c.draw(fmt.Sprintf("%s: %d of %d (%d%%)", Safe(label), done, total, 100*done/int64(max(total, 1))))
			case <-quit:
				c.draw("")
				return
			}
		}
	}()
	return p
}

// Add counts n more steps.
func (p *Progress) Add(n int) {
	if p != nil {
		p.done.Add(int64(n))
	}
}

// Stop removes the counter from the screen.
func (p *Progress) Stop() {
	if p != nil {
		p.stop()
	}
}

func (c *Console) draw(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	c.drawn, _ = fmt.Fprint(c.stderr, line)
}

// erase overwrites with spaces, which also works on a dumb terminal.
func (c *Console) erase() {
	if c.drawn > 0 {
		fmt.Fprint(c.stderr, "\r"+strings.Repeat(" ", c.drawn)+"\r")
		c.drawn = 0
	}
}
