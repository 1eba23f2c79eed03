package node

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// crowd has callers enter a window and stay inside.
type crowd struct {
	*Window
	admitted chan int // the number of each caller that got in
}

// newCrowd returns a full window of this size, with so many callers waiting.
func newCrowd(t *testing.T, size, waiting int) crowd {
	c := crowd{&Window{slow: 0.5, free: make(chan struct{}, maxWindow), size: float64(size)}, make(chan int, maxWindow)}
	for i := range waiting {
		c.join(t.Context(), i)
	}
	return c
}

func (c crowd) join(ctx context.Context, number int) {
	go func() {
		if _, ok := c.enter(ctx, nil); ok {
			c.admitted <- number
		}
	}()
	synctest.Wait()
}

// finish ends n attempts that took so long, of a node timeout of a second.
func (c crowd) finish(n int, took time.Duration) {
	for range n {
		c.leave(took, time.Second)
		synctest.Wait()
	}
}

func TestTheWindowAdaptsToHowLongAttemptsTake(t *testing.T) {
	const quick, slow = 100 * time.Millisecond, 501 * time.Millisecond
	for name, c := range map[string]struct {
		size int
		took time.Duration
		want int // callers admitted in the place of 12
	}{
		"quick attempts widen it":   {100, quick, 14},
		"slow attempts narrow it":   {100, slow, 0},
		"it stops at its narrowest": {minWindow + 2, slow, 10},
		"it stops at its widest":    {maxWindow - 1, quick, 13},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newCrowd(t, c.size, 20)
				w.finish(12, c.took)
				require.Len(t, w.admitted, c.want)
			})
		})
	}
}

func TestPollsNarrowTheirWindowBeforeAttemptsSuffer(t *testing.T) {
	run(t, func(t *testing.T, g *Group, _ *server) {
		const size = 100
		for _, w := range []*Window{g.Attempts, g.Polls} {
			w.size = size
			w.leave(timeout/3, timeout)
		}
		require.InDelta(t, size, g.Attempts.size, 0)
		require.InDelta(t, size-1, g.Polls.size, 0)
	})
}

func TestTheWindowWidensOnlyWhileItIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newCrowd(t, 100, 0)
		w.finish(12, time.Millisecond)
		for i := range 20 {
			w.join(t.Context(), i)
		}
		require.Len(t, w.admitted, 12)
	})
}

func TestCallersAreAdmittedInOrderUnlessTheyAreShortOfTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took = 100 * time.Millisecond
		w := newCrowd(t, minWindow, 0)
		for i, left := range []time.Duration{2*took - 1, 2 * took, time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), left)
			t.Cleanup(cancel)
			w.join(ctx, i)
		}
		w.finish(3, took)
		require.Equal(t, []int{1, 2, 0}, []int{<-w.admitted, <-w.admitted, <-w.admitted})
	})
}
