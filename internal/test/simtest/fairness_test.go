package simtest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestAFarWaiterIsNotPassedOverForLong(t *testing.T) {
	rig.SimulateEach(t, 5, map[string]time.Duration{"70 ms": 70 * ms, "150 ms": 150 * ms}, func(t *testing.T, f *rig.Fleet, distance time.Duration) {
		near, far := f.Process().Delay(ms).NewMutex("job"), f.Process().Delay(distance).NewMutex("job")
		job, holds := countHolds(100 * ms)
		run, stop := context.WithCancel(f.Ctx)
		done := f.Async(run, func(ctx context.Context) (err error) {
			for err == nil {
				err = near.Do(ctx, job)
			}
			return nil
		})
		require.NoError(t, far.Do(f.Ctx, rig.Work(0))) // it subscribes, and loads its scripts
		for i := range 10 {
			time.Sleep(time.Duration(500+13*i) * ms)
			var queued atomic.Int64
			time.AfterFunc(2*distance, func() { queued.Store(holds.Load()) })
			require.NoError(t, far.Lock(f.Ctx))
			if queued.Load() > 0 {
				require.LessOrEqual(t, holds.Load()-queued.Load(), int64(1+3), "the hold under way, and three more")
			}
			require.NoError(t, far.Unlock(f.Ctx))
		}
		stop()
		<-done
	})
}

// The process that it has woken leaves a minimum hold, which ends between this one's attempt and its poll.
func TestAProcessThatIsRefusedStopsHoldingBack(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p, queue := f.Process(), format.QueueKey("job")
		holder := p.Lock("job")
		result := queueUp(f, p.NewMutex("job"))
		channel := f.Admin[0].ZRange(f.Ctx, queue, 0, 0).Val()[0]
		f.StandIn("job", "other")
		f.Run("zadd " + queue + " 2 other") // it has waited since 1970
		require.NoError(t, holder.Unlock(f.Ctx))

		p.Delay(10 * ms)
		f.Set("job", format.MinHoldID)
		f.Run("publish " + channel + " job")
		time.Sleep(12 * ms)
		f.Set("job", "")
		time.Sleep(100 * ms)
		requireIn(f, result)
	})
}

// A waiter that finds a lock free at each poll must not conclude that those ahead are gone.
func TestAWaiterDoesNotJumpAQueueThatMoves(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const ahead = 100
		queue := format.QueueKey("job")
		for i := range ahead {
			f.Run("zadd " + queue + " 1 " + name(i))
		}
		f.Set("job", "other")
		result := queueUp(f, f.Process().NewMutex("job"))
		f.Set("job", "")
		for range ahead {
			time.Sleep(40 * ms) // less than a poll's shortest delay
			require.Empty(t, result)
			f.Run("zpopmin " + queue)
		}
		require.NoError(t, (<-result).Err)
	})
}

// A node with a stale entry gives a higher rank, and only sometimes answers in time to count.
func TestARankThatWaversIsNotAQueueThatMoves(t *testing.T) {
	rig.Simulate(t, 3, func(_ *testing.T, f *rig.Fleet) {
		queue := format.QueueKey("job")
		f.Run("zadd " + queue + " 1 dead")
		f.Run("zadd "+queue+" 1 stale", 2)
		f.Set("job", "other")
		const poll = 100 * ms
		p := f.Process(redlock.WithRetryDelay(poll, poll))
		result := queueUp(f, p.NewMutex("job"))
		f.Set("job", "")
		time.Sleep(poll / 2)
		for range 3 {
			p.Delays(ms, 2*ms, ms)
			time.Sleep(poll)
			p.Delays(ms, ms, 2*ms)
			time.Sleep(poll)
		}
		requireIn(f, result)
	})
}

func TestAWriterThatTheGuardHoldsBackLetsReadersIn(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		writer := f.Process().NewMutex("job", redlock.WithTTL(6*ttl))
		f.Restart()
		time.Sleep(2 * ttl)
		p := f.Process()
		holder := p.Lock("job")
		result := queueUp(f, writer)
		time.Sleep(time.Second)
		require.NoError(t, holder.Unlock(f.Ctx)) // it wakes the writer, which is refused a second time
		time.Sleep(2 * time.Second)
		require.NoError(t, read(f, p.Redlock).Unlock(f.Ctx))
		require.Empty(t, result)
		require.NoError(t, (<-result).Err)
	})
}

func TestALosingWriterThatGivesUpLeavesAnOlderOnesKey(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		reader := read(f, f.Redlock())
		p := f.Process()
		older := queueUp(f, p.NewMutex("job"))
		p.Delay(100 * ms) // it could not set its key again at once
		younger := queueUp(f, f.Process().NewMutex("job", redlock.WithMaxWait(time.Second)))
		f.Run("publish " + f.Admin[0].ZRange(f.Ctx, format.QueueKey("job"), 1, 1).Val()[0] + " job")
		rig.Only(t, (<-younger).Err, redlock.ErrTaken)
		f.Settle()
		rig.Only(t, f.Redlock().NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)
		require.NoError(t, reader.Unlock(f.Ctx))
		require.NoError(t, (<-older).Err)
	})
}

func TestAWaiterTriesThePermitForWhichItWasWoken(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const permits, stolen, ours = 200, 0, 7
		for slot := range permits {
			f.Set(format.SlotKey("job", slot), "other")
		}
		p := f.Process(rig.NoPolling)
		m := p.NewPermit("job", permits)
		result := queueUp(f, m)
		channel := f.Admin[0].ZRange(f.Ctx, format.SlotQueueKey("job"), 0, 0).Val()[0]

		p.Delay(20 * ms)
		f.Run("publish " + channel + " " + format.SlotKey("job", stolen))
		time.Sleep(15 * ms) // its doomed attempt is under way
		for slot := stolen + 1; slot < permits; slot++ {
			f.Set(format.SlotKey("job", slot), "") // as if others had been woken for the rest
		}
		f.Run("publish " + channel + " " + format.SlotKey("job", ours))

		require.NoError(t, (<-result).Err)
		f.RequireValue(format.SlotKey("job", ours), m.Token())
	})
}

// Half of the permits are always free, but never those that the waiter has last seen free.
func TestAWaiterWhosePollsAreOutOfDateGetsAPermit(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const permits, half = 6, 3
		for slot := range permits {
			f.Set(format.SlotKey("job", slot), "other")
		}
		p := f.Process()
		m := p.NewPermit("job", permits)
		result := f.Async(f.Within(time.Minute), m.Lock)

		// Only a poll names more keys than there are permits.
		isSurvey := func(c redis.Cmder) bool { return len(c.Args()) > 2 && c.Args()[2] == permits+1 }
		firstFree := 0
		p.Wires.AfterReplies(func(cmds []redis.Cmder) {
			if !slices.ContainsFunc(cmds, isSurvey) {
				return
			}
			for i := range half {
				f.Admin[0].SetNX(f.Ctx, format.SlotKey("job", firstFree+i), "other", 0)
				if key := format.SlotKey("job", half-firstFree+i); f.Admin[0].Get(f.Ctx, key).Val() == "other" {
					f.Admin[0].Del(f.Ctx, key)
				}
			}
			firstFree = half - firstFree
		})
		require.NoError(t, (<-result).Err)
		p.Wires.AfterReplies(nil)

		f.Settle()
		var held []string
		for slot := range permits {
			if value := f.Values(format.SlotKey("job", slot))[0]; value != "" && value != "other" {
				held = append(held, value)
			}
		}
		require.Equal(t, []string{m.Token()}, held, "the spares that it has won are released")
	})
}

func TestWaitersGetPermitsInTurnAsTheirMinimumHoldsEnd(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		const permits = 3
		start := time.Now()
		for slot, seconds := range []string{"3", "1", "2"} {
			f.Run("set " + format.SlotKey("job", slot) + " " + format.MinHoldID + " ex " + seconds)
		}
		var results []<-chan rig.Result
		var last *rig.Process
		for range permits {
			last = f.Process(rig.NoPolling)
			results = append(results, queueUp(f, last.NewPermit("job", permits)))
		}
		time.Sleep(500 * ms)
		polls := last.Wires.Count("evalsha")
		for i, result := range results {
			time.Sleep(time.Until(start.Add(time.Duration(i+1)*time.Second - ms)))
			require.Empty(t, result)
			require.Zero(t, polls.Load(), "the last waiter has no reason to poll before its turn")
			time.Sleep(5 * ms)
			requireIn(f, result)
		}
	})
}

// A release wakes the waiter too early and puts off its next poll, so it must learn when to come back.
func TestMinimumHoldsDoNotStarveAWaiterForAPermit(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		passerBy := f.Redlock().NewPermit("job", 1, redlock.WithMinHold(10*ms))
		require.NoError(t, passerBy.TryLock(f.Ctx))
		result := queueUp(f, f.Process().NewPermit("job", 1))
		require.NoError(t, passerBy.Unlock(f.Ctx))
		time.Sleep(40 * ms) // less than a poll's shortest delay
		rig.Only(t, passerBy.TryLock(f.Ctx), redlock.ErrTaken)
		requireIn(f, result)
	})
}

// Nobody is woken when another library releases, so all the waiters find the lock free.
func TestOnlyTheFirstInTheQueueTriesALockThatPollsFindFree(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		const poll = 100 * ms
		f.Set("job", "other")
		run, stop := context.WithCancel(f.Ctx)
		defer stop()
		var results []<-chan rig.Result
		var attempts []*atomic.Int64
		for i := range 20 {
			p := f.Process(redlock.WithRetryDelay(poll, poll)).Delay(time.Duration(20-i) * ms) // the first is the farthest
			results = append(results, f.Async(run, p.NewMutex("job").Lock))
			f.AwaitQueued("job", i+1)
			attempts = append(attempts, p.Wires[:1].Count("set"))
		}
		time.Sleep(time.Second)
		f.Set("job", "")
		time.Sleep(2 * poll)
		requireIn(f, results[0])
		for i, n := range attempts[2:] { // the second may try at its second poll
			require.Zero(t, n.Load(), "waiter %d has tried", i+2)
		}
	})
}
