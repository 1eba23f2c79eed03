package wait

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/fanout"
	"github.com/redlock/redlock/internal/quorum"
)

var (
	errReason = errors.New("reason")
	oneSecond = Delay{time.Second, time.Second}
)

// newRoom returns a room with no nodes, and the log of its queue commands.
func newRoom(t *testing.T) (*Room[int], *[]string) {
	var log []string
	epoch := time.Now()
	return NewRoom[int](t.Context(), nil, "channel", Queues{
		Join:   func(_ string, p Place) { log = append(log, fmt.Sprint("join ", p.Since.Sub(epoch))) },
		Leave:  func(string) { log = append(log, "leave") },
		PassOn: func(int, string) { log = append(log, "pass on") },
	}), &log
}

func enter(ctx context.Context, r *Room[int]) *Ticket[int] {
	return r.Enter(ctx, "key", time.Now(), oneSecond, Outage{})
}

// turn returns how long the ticket had to wait.
func turn(t *testing.T, ticket *Ticket[int]) time.Duration {
	start := time.Now()
	_, ok := ticket.Turn()
	require.True(t, ok)
	return time.Since(start)
}

func TestALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log := newRoom(t)
		first := enter(t.Context(), r)
		require.Zero(t, turn(t, first))
		first.Refused(errReason)
		require.Equal(t, time.Second, turn(t, first), "a poll")
		second := enter(t.Context(), r)

		r.wake(0, "key")
		first.Refused(errReason)
		require.Zero(t, turn(t, first), "a wake-up during the attempt")

		r.wake(1, "key")
		first.Won(errReason)
		first.Leave(nil)
		require.Equal(t, time.Second, turn(t, second), "the winner used that wake-up")
		second.Refused(errReason)
		r.Released("key", false, 0)
		require.Zero(t, turn(t, second), "a local release that woke nobody")

		second.Leave(nil)
		r.wake(0, "key")
		require.Equal(t, []string{"join 1s", "leave", "pass on"}, *log)
		require.Empty(t, r.lines)
		require.Zero(t, r.polling)
	})
}

func TestAProcessThatWokeSomebodyHoldsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log := newRoom(t)
		r.Released("key", true, 10*time.Millisecond)
		r.Released("other", true, 10*time.Millisecond)
		ticket := enter(t.Context(), r)
		require.Equal(t, []string{"join 0s"}, *log)
		require.Equal(t, 22*time.Millisecond, turn(t, ticket))
		ticket.Leave(nil)
		synctest.Wait()
		require.Empty(t, r.lines)
	})
}

func TestPollsGoOnWhileWaitersComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newRoom(t)
		ticket := enter(t.Context(), r)
		turn(t, ticket)
		ticket.Refused(errReason)
		for range 9 {
			time.Sleep(100 * time.Millisecond)
			next := enter(t.Context(), r)
			ticket.Leave(nil)
			ticket = next
		}
		require.Equal(t, 100*time.Millisecond, turn(t, ticket))
	})
}

func TestAnUnfinishedAttemptIsNeverDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newRoom(t)
		first, second, third := enter(t.Context(), r), enter(t.Context(), r), enter(t.Context(), r)
		turn(t, first)
		attempt := new(int)
		orphan, _ := first.Leave(attempt)
		require.Nil(t, orphan)
		left, _ := second.Turn()
		require.Same(t, attempt, left)
		second.Leave(left)
		orphan, _ = third.Leave(nil)
		require.Same(t, attempt, orphan)
	})
}

func TestAnAnswerEndsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newRoom(t)
		start := time.Now()
		ticket := enter(t.Context(), r)
		for _, ok := ticket.Turn(); ok; _, ok = ticket.Turn() {
			if time.Since(start) == 5*time.Second {
				ticket.Refused(errReason)
			} else {
				ticket.Unanswered(time.Now(), errReason, false)
			}
		}
		require.Equal(t, 6*time.Second+Patience, time.Since(start))
		require.Equal(t, errReason, ticket.Reason())
	})
}

func TestPollsAreStretched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newRoom(t)
		var polls atomic.Int64
		for i := range 2000 {
			go func() {
				ticket := r.Enter(t.Context(), fmt.Sprint(i), time.Now(), Delay{50 * time.Millisecond, 250 * time.Millisecond}, Outage{})
				for _, ok := ticket.Turn(); ok; _, ok = ticket.Turn() {
					polls.Add(1)
					ticket.Refused(errReason)
				}
			}()
		}
		time.Sleep(5 * time.Second)
		polls.Store(0)
		time.Sleep(10 * time.Second)
		require.InEpsilon(t, 10_000, polls.Load(), 0.1)
	})
}

func TestSplit(t *testing.T) {
	var s Split
	retry := func(holder quorum.Verdict, tokens ...string) bool {
		values := make([]fanout.Answer, 5)
		for i, token := range tokens {
			values[i] = fanout.Answer{Vote: quorum.Yes, Text: token}
		}
		_, again := s.Retry(time.Now(), holder, values)
		return again
	}
	require.False(t, retry(quorum.Won, "a", "a", "a"), "a holder")
	require.True(t, retry(quorum.Refused), "free")
	require.True(t, retry(quorum.Refused, "b", "c"), "contenders")
	require.True(t, retry(quorum.Refused, "b", "d"), "one of them is new")
	require.False(t, retry(quorum.Refused, "b"), "nothing moves")
	for i := range maxSplits + 1 {
		require.Equal(t, i < maxSplits, retry(quorum.Refused, fmt.Sprint(i)))
	}
}
