package rig

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
)

// Result is how a call ended, and how long it took.
type Result struct {
	Err  error
	Took time.Duration
}

// Timed makes a call.
func Timed(ctx context.Context, call func(context.Context) error) Result {
	start := time.Now()
	err := call(ctx)
	return Result{err, time.Since(start)}
}

// Async makes a call in the background. In fake time, it returns once that has ended or blocks.
func (f *Fleet) Async(ctx context.Context, call func(context.Context) error) <-chan Result {
	done := make(chan Result, 1)
	go func() { done <- Timed(ctx, call) }()
	f.Settle()
	return done
}

// Is checks that the call took exactly so long, and that its error is as for Only.
func (r Result) Is(t *testing.T, took time.Duration, want ...error) {
	t.Helper()
	Only(t, r.Err, want...)
	require.Equal(t, took, r.Took)
}

// Only checks that err matches want, and no other of the library's or a context's errors.
// With no want, err must be nil.
func Only(t *testing.T, err error, want ...error) {
	t.Helper()
	if len(want) == 0 {
		require.NoError(t, err)
	}
	for _, kind := range []error{
		redlock.ErrTaken, redlock.ErrGuarded, redlock.ErrNoQuorum, redlock.ErrLost, redlock.ErrRevoked, redlock.ErrNotHeld,
		redlock.ErrExtendLimit, redlock.ErrInvalid, redlock.ErrClosed, context.Canceled, context.DeadlineExceeded,
	} {
		if slices.Contains(want, kind) {
			require.ErrorIs(t, err, kind)
		} else {
			require.NotErrorIs(t, err, kind)
		}
	}
}

// Details returns the library's error that err must have.
func Details(t *testing.T, err error) (e *redlock.Error) {
	t.Helper()
	require.ErrorAs(t, err, &e)
	return e
}

// Eventually waits until cond holds, for at most the Patience.
func Eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !cond(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// Receive waits for a value, for at most the Patience.
func Receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(Patience):
		require.FailNow(t, "gave up waiting for a result")
	}
	return v
}

// Work returns a job that takes d, unless its context ends first.
func Work(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return context.Cause(ctx)
	}
}

// Together runs n callers at once, and returns when all have.
func Together(n int, caller func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { caller(i) })
	}
	wg.Wait()
}

// Section is a critical section that fails the test if two are inside.
type Section struct{ inside sync.Mutex }

// Occupy stays inside for d.
func (s *Section) Occupy(t *testing.T, d time.Duration) {
	if assert.True(t, s.inside.TryLock(), "two holders at once") {
		time.Sleep(d)
		s.inside.Unlock()
	}
}
