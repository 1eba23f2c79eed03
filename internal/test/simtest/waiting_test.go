package simtest

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestASplitVoteHasOneWinnerThoughRefusalsComeFirst(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		shares := [][2]int{{0, 2}, {2, 4}, {4, 5}} // the nodes that each reaches first
		processes := []*rig.Process{f.Process(), f.Process(), f.Process()}
		for round := range 10 {
			results := make([]error, len(processes))
			rig.Together(len(processes), func(i int) {
				p := processes[i].Delay(4 * ms)
				mine := p.Clients[shares[i][0]:shares[i][1]]
				f.Nodes.Delay(2*ms, mine...)
				time.AfterFunc(3*ms/2, func() { // the grants are on their way back
					p.Delay(4 * ms)
					time.AfterFunc(time.Duration(10+3*round)*ms, f.Nodes.Partition(mine...))
				})
				results[i] = p.NewMutex(name(round)).TryLock(f.Ctx)
			})
			losers := slices.DeleteFunc(results, func(err error) bool { return err == nil })
			require.Len(t, losers, 2, "round %d", round)
			for _, err := range losers {
				rig.Only(t, err, redlock.ErrTaken)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestASplitVoteDoesNotWaitForANodeThatIsKnownToBeDead(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		p.Wires[:1].Intercept(func([]redis.Cmder) error {
			time.Sleep(450 * ms) // go-redis dials a closed port several times
			return &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		})
		f.Set("job", "other", 1)
		rig.Only(t, p.NewMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
		for range 100 {
			time.Sleep(20 * ms)
			r := rig.Timed(f.Ctx, p.NewMutex("job").TryLock)
			rig.Only(t, r.Err, redlock.ErrTaken)
			require.Less(t, r.Took, 10*ms)
		}
	})
}

// The first in line has always less time left than an attempt takes.
func TestImpatientWaitersKeepTheLockMoving(t *testing.T) {
	const waiters, gap, span = 80, 1250 * time.Microsecond, 2 * time.Second
	holds := func(limit func(context.Context) (context.Context, context.CancelFunc)) int64 {
		var count atomic.Int64
		rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
			p, run := f.Process().Delay(20*ms), f.Within(span)
			var critical rig.Section
			rig.Together(waiters, func(i int) {
				time.Sleep(time.Duration(i) * gap)
				for m := p.NewMutex("job"); run.Err() == nil; {
					ctx, cancel := limit(run)
					if err := m.Lock(ctx); err != nil {
						assert.ErrorIs(t, err, ctx.Err())
					} else {
						critical.Occupy(t, 5*ms)
						count.Add(1)
						assert.NoError(t, m.Unlock(ctx))
					}
					cancel()
				}
			})
			time.Sleep(time.Second)
			f.RequireValue("job", "")
		})
		return count.Load()
	}
	patient := holds(context.WithCancel)
	require.Greater(t, patient, int64(30))
	require.Greater(t, holds(func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, waiters*gap)
	}), patient*6/10, "by deadline")
	require.Greater(t, holds(func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(waiters*gap, cancel)
		return ctx, cancel
	}), patient*6/10, "by cancellation")
}

func TestValidityCountsFromTheAttemptThatWon(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().Lock("job", redlock.WithTTL(time.Hour))
		m := f.Process(rig.NoPolling).NewMutex("job")
		waiter := f.Async(f.Ctx, m.Lock)
		time.Sleep(3 * ttl)
		require.NoError(t, holder.Unlock(f.Ctx))
		(<-waiter).Is(t, 3*ttl)
		require.Equal(t, validity, time.Until(m.Until()))
	})
}

func TestWaitersDoNotSpinOnABareMajority(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().Lock("job")
		f.Set("job", "", 3, 4)
		var processes []*rig.Process
		var waiters []<-chan rig.Result
		for i := range 3 {
			p := f.Process(rig.NoPolling).Delay(time.Duration(i+1) * ms)
			processes = append(processes, p)
			waiters = append(waiters, f.Async(f.Ctx, func(ctx context.Context) error { return p.NewMutex("job").Do(ctx, rig.Work(0)) }))
		}
		time.Sleep(time.Second)
		for _, p := range processes {
			p.Wires.Sent()
		}
		time.Sleep(time.Second)
		for i, p := range processes {
			require.Zero(t, p.Wires.Sent(), "process %d", i)
		}
		require.NoError(t, holder.Unlock(f.Ctx))
		for i, w := range waiters {
			r := <-w
			require.NoError(t, r.Err)
			require.Less(t, r.Took, 3*time.Second)
			require.Less(t, processes[i].Events(redlock.EventAcquired)[0].Attempts, 8)
		}
	})
}

func TestMinHoldRunsACronJobOnce(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		const minHold = ttl / 3 // not a whole number of milliseconds
		tick := func(ctx context.Context) error {
			return f.ColdProcess(redlock.WithTTL(minHold), redlock.WithMinHold(minHold)).NewMutex("cron").TryDo(ctx, rig.Work(100*ms))
		}
		start := time.Now()
		rig.Timed(f.Ctx, tick).Is(t, 100*ms)
		for _, late := range []time.Duration{time.Second, minHold - ms} {
			time.Sleep(time.Until(start.Add(late)))
			rig.Timed(f.Ctx, tick).Is(t, 0, redlock.ErrTaken)
		}
		time.Sleep(2 * ms)
		rig.Timed(f.Ctx, tick).Is(t, 100*ms)
	})
}

func TestAnAttemptOutlivesTheWaiterForWhomItBegan(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		holder, p := f.Process().Lock("job"), f.Process(rig.NoPolling).Delay(20*ms)
		ctx, giveUp := context.WithCancel(f.Ctx)
		first := f.Async(ctx, p.NewMutex("job").Lock)
		second := f.Async(f.Ctx, p.NewMutex("job").Lock)
		time.Sleep(time.Second)
		require.NoError(t, holder.Unlock(f.Ctx))
		time.AfterFunc(25*ms, giveUp)
		(<-first).Is(t, time.Second+25*ms, context.Canceled, redlock.ErrTaken)
		(<-second).Is(t, time.Second+10*ms+20*ms) // the wake-up, and one attempt
	})
}

func TestAWakeUpForASlotNeedsNoPoll(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().NewPermit("job", 1)
		require.NoError(t, holder.Lock(f.Ctx))
		waiter := f.Async(f.Ctx, f.Process(rig.NoPolling).Delay(20*ms).NewPermit("job", 1).Lock)
		time.Sleep(time.Second)
		require.NoError(t, holder.Unlock(f.Ctx))
		(<-waiter).Is(t, time.Second+10*ms+20*ms)
	})
}
