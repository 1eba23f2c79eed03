package simtest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// inRegion returns a process in one of three places, which have two, two and one of five nodes.
func inRegion(f *rig.Fleet, i int) *rig.Process {
	between := [3][3]time.Duration{{ms, 30 * ms, 60 * ms}, {30 * ms, ms, 70 * ms}, {60 * ms, 70 * ms, ms}}[i%3]
	return f.ColdProcess().Delays(between[0], between[0], between[1], between[1], between[2])
}

// countHolds returns a job that takes d, and the number of those that have ended.
func countHolds(d time.Duration) (job func(context.Context) error, holds *atomic.Int64) {
	holds = new(atomic.Int64)
	return func(context.Context) error {
		time.Sleep(d)
		holds.Add(1)
		return nil
	}, holds
}

// arrive starts a caller every gap until ctx ends, and returns when all have.
func arrive(ctx context.Context, gap time.Duration, caller func()) {
	var callers sync.WaitGroup
	for ; ctx.Err() == nil; time.Sleep(gap) {
		callers.Go(caller)
	}
	callers.Wait()
}

// rate returns how fast count grows, per second, between two times from now.
func rate(count *atomic.Int64, from, to time.Duration) func() float64 {
	var before, after atomic.Int64
	time.AfterFunc(from, func() { before.Store(count.Load()) })
	time.AfterFunc(to, func() { after.Store(count.Load()) })
	return func() float64 { return float64(after.Load()-before.Load()) / (to - from).Seconds() }
}

// commands counts the commands that p sends to its first node from now on.
func commands(p *rig.Process) *atomic.Int64 {
	n := new(atomic.Int64)
	p.Wires[:1].Intercept(func(cmds []redis.Cmder) error {
		n.Add(int64(len(cmds)))
		return nil
	})
	return n
}

func TestACrowdInRegionsKeepsTheLockInUse(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		job, holds := countHolds(100 * ms)
		run, perSecond := f.Within(4501*ms), rate(holds, 1500*ms, 4500*ms)
		rig.Together(200, func(i int) {
			for m := inRegion(f, i).NewMutex("job"); run.Err() == nil; {
				_ = m.Do(run, job)
			}
		})
		require.GreaterOrEqual(t, perSecond(), 5.0)
	})
}

func TestALeaderWithManyStandbysOutlivesTwoNodes(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		const ttl = 3 * time.Second
		var leaders atomic.Int64
		run := f.Within(6 * time.Second)
		rig.Together(121, func(i int) {
			err := inRegion(f, i).NewMutex("leader", redlock.WithTTL(ttl), redlock.WithNodeTimeout(nodeTimeout)).Do(run, func(ctx context.Context) error {
				if leaders.Add(1) == 1 {
					time.AfterFunc(ttl/2, func() { f.Nodes.Node(2 * (i % 3)).Stop() })
					time.AfterFunc(ttl, func() { f.Nodes.Node((2*(i%3) + 1) % 5).Stop() })
				}
				<-ctx.Done()
				return nil
			})
			assert.NotErrorIs(t, err, redlock.ErrLost)
		})
		require.EqualValues(t, 1, leaders.Load())
	})
}

func TestAnOverloadedSemaphoreKeepsItsPermitsInUse(t *testing.T) {
	inUse := func(opts ...redlock.MutexOption) (permits float64) {
		rig.Simulate(t, 3, func(_ *testing.T, f *rig.Fleet) {
			p := f.Process().Delay(10 * ms)
			// Holds end in waves of 20, so a count of them would vary by a tenth with the window's edges.
			var busyMillis atomic.Int64
			run, perSecond := f.Within(4501*ms), rate(&busyMillis, 1500*ms, 4500*ms)
			time.AfterFunc(time.Second, func() { time.AfterFunc(60*ms, f.Nodes.Partition(p.Clients...)) })
			arrive(run, ms, func() {
				_ = p.NewPermit("job", 20, opts...).Do(run, func(context.Context) error {
					for range 10 {
						time.Sleep(10 * ms)
						busyMillis.Add(10)
					}
					return nil
				})
			})
			permits = perSecond() / 1000
		})
		return permits
	}
	patient, impatient := inUse(), inUse(redlock.WithMaxWait(500*ms))
	require.Greater(t, patient, 13.0)
	require.Greater(t, impatient, patient*0.9)
}

func TestAnOverloadedMultiMutexKeepsMovingIfItsCallersAreCancelled(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		names, p := []string{"a", "b", "c", "d"}, f.Process().Delay(7*ms)
		job, holds := countHolds(10 * ms)
		perSecond := rate(holds, time.Second, 3*time.Second)
		patient := make(chan rig.Result, 1)
		time.AfterFunc(time.Second, func() {
			patient <- rig.Timed(f.Ctx, func(ctx context.Context) error { return p.NewMultiMutex(names).Do(ctx, job) })
		})
		arrive(f.Within(3*time.Second), 5*ms, func() {
			ctx, cancel := context.WithCancel(f.Ctx)
			time.AfterFunc(500*ms, cancel)
			_ = p.NewMultiMutex(names).Do(ctx, job)
		})
		require.GreaterOrEqual(t, perSecond(), 25.0) // a hold and three round trips allow 32
		r := <-patient
		require.NoError(t, r.Err)
		require.Less(t, r.Took, time.Second, "a caller that stays is not passed over for long")
	})
}

func TestAnOverloadedMultiMutexKeepsMoving(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	rig.SimulateEach(t, 3, map[string]bool{"WithMaxWait": true, "a deadline": false}, func(t *testing.T, f *rig.Fleet, maxWait bool) {
		p := f.Process().Delay(5 * ms)
		var holds atomic.Int64
		perSecond := rate(&holds, time.Second, 3*time.Second)
		arrive(f.Within(3*time.Second), 5*ms, func() {
			m, ctx := p.NewMultiMutex(names, redlock.WithMaxWait(500*ms)), f.Ctx
			if !maxWait {
				m, ctx = p.NewMultiMutex(names), f.Within(500*ms)
			}
			if m.Lock(ctx) == nil {
				time.Sleep(10 * ms)
				holds.Add(1)
				assert.NoError(t, m.Unlock(ctx))
			}
		})
		require.GreaterOrEqual(t, perSecond(), 20.0)
	})
}

// Each request may have its own owner label, and then nobody else can use the hold that was won for it.
func TestOverloadDoesNotWasteAttemptsOnCallersWithOptionsOfTheirOwn(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process(redlock.WithMaxWait(500 * ms)).Delay(10 * ms)
		job, holds := countHolds(10 * ms)
		perSecond := rate(holds, time.Second, 3*time.Second)
		arrive(f.Within(3*time.Second), 2*ms, func() { _ = p.NewMutex("job", redlock.WithOwner(time.Now().String())).Do(f.Ctx, job) })
		require.Greater(t, perSecond(), 30.0) // a hold and two round trips allow 33
	})
}

func TestManyFreeNamesAreTakenAtOnce(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		var names []string
		for i := range 1000 {
			names = append(names, name(i))
		}
		r := rig.Timed(f.Ctx, f.Process().Delay(5*ms).NewMultiMutex(names).Lock)
		require.NoError(t, r.Err)
		require.Less(t, r.Took, 500*ms)
	})
}

func TestManyBusyNamesCostAFewAttemptsEach(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		var names []string
		for i := range 100 {
			names = append(names, name(i))
			require.NoError(t, f.Admin[0].Set(f.Ctx, name(i), "other", time.Duration(i+1)*50*ms).Err())
		}
		p := f.Process()
		p.Wires.Sent()
		require.NoError(t, p.NewMultiMutex(names).Lock(f.Ctx))
		require.Less(t, p.Wires.Sent(), 3000*len(names), "bytes")
	})
}

func TestTryLocksOnAFullSemaphoreShareTheirPolls(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const permits, callers = 1024, 2000
		for slot := range permits {
			f.Set(format.SlotKey("job", slot), "other")
		}
		p := f.Process().Delay(10 * ms)
		p.Wires.Limit(5_000_000) // a poll takes 8 ms of that
		run := f.Within(time.Second)
		other := f.Async(f.Ctx, func(ctx context.Context) (err error) {
			time.Sleep(500 * ms)
			for i := range 10 {
				err = errors.Join(err, p.NewMutex(name(i)).TryLock(ctx))
			}
			return err
		})
		rig.Together(callers, func(int) {
			for m := p.NewPermit("job", permits); run.Err() == nil; {
				r := rig.Timed(f.Ctx, m.TryLock)
				assert.ErrorIs(t, r.Err, redlock.ErrTaken)
				assert.Less(t, r.Took, 600*ms)
			}
		})
		r := <-other
		require.NoError(t, r.Err)
		require.Less(t, r.Took, 500*ms+10*20*ms)
	})
}

func TestAWriterWithAShortTTLIsNotStarvedByReaders(t *testing.T) {
	rig.SimulateEach(t, 3, map[string][]redlock.MutexOption{
		"100 ms": {redlock.WithTTL(100 * ms)}, "10 ms": {redlock.WithTTL(10 * ms)},
		"below a long retry delay": {redlock.WithTTL(300 * ms), rig.NoPolling},
	}, func(t *testing.T, f *rig.Fleet, opts []redlock.MutexOption) {
		const hold = 2 * time.Second
		readers, writer := f.Process().Delay(ms), f.Process().Delay(ms).NewMutex("job", opts...)
		run := f.Within(4 * hold)
		got := f.Async(f.Ctx, func(ctx context.Context) error {
			time.Sleep(hold)
			return writer.Do(ctx, rig.Work(0))
		})
		arrive(run, 50*ms, func() { _ = readers.NewReadMutex("job").Do(run, rig.Work(hold)) })
		r := <-got
		require.NoError(t, r.Err)
		require.Less(t, r.Took-hold, hold+100*ms)
	})
}

func TestReadersAndWritersCostAFewCommandsEachHoweverManyWait(t *testing.T) {
	rig.SimulateEach(t, 1, map[string]int{"100": 100, "1,000": 1000}, func(t *testing.T, f *rig.Fleet, callers int) {
		p := f.Process().Delay(ms)
		holder, sent := p.Lock("job"), commands(p)
		time.AfterFunc(time.Duration(callers)*ms, func() { assert.NoError(t, holder.Unlock(f.Ctx)) })
		rig.Together(callers, func(i int) {
			time.Sleep(time.Duration(i) * ms)
			m := p.NewReadMutex("job")
			if i%10 == 5 {
				m = p.NewMutex("job")
			}
			assert.NoError(t, m.Do(f.Ctx, rig.Work(10*ms)))
		})
		require.Less(t, sent.Load(), int64(10*callers))
	})
}

func TestMaxWaitLastsThroughALongOutage(t *testing.T) {
	rig.SimulateEach(t, 3, outages, func(t *testing.T, f *rig.Fleet, fail func(*rig.Fleet, ...int)) {
		p := f.Process(redlock.WithoutRestartGuard())
		fail(f, 0, 1)
		time.AfterFunc(12*time.Second, func() { f.Nodes.Node(0).Restart() })
		unbounded := f.Async(f.Ctx, p.NewMutex("job").Lock)
		r := rig.Timed(f.Ctx, p.NewMutex("job", redlock.WithMaxWait(time.Minute)).Lock)
		require.NoError(t, r.Err)
		require.Less(t, r.Took, 14*time.Second)
		r = <-unbounded
		rig.Only(t, r.Err, redlock.ErrNoQuorum)
		require.LessOrEqual(t, r.Took, 10*time.Second+nodeTimeout)
	})
}

// A process that is short of CPU sees the same.
func TestLockGivesSlowNodesLongerEachTime(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delay(2*nodeTimeout + 100*ms).NewMutex("job")
		rig.Only(t, m.TryLock(f.Ctx), redlock.ErrNoQuorum)
		require.NoError(t, m.Lock(f.Ctx))
		require.Equal(t, validity-2*nodeTimeout-100*ms, time.Until(m.Until()))
	})
}

func TestAWaiterDoesNotBlameItsOwnProcessForAnothersHold(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process(rig.NoPolling)
		first, blocker := p.NewMutex("job"), f.Process().Lock("job")
		firstIn := f.Async(f.Ctx, first.Lock)
		time.Sleep(ms)
		otherIn := f.Async(f.Ctx, f.Process().NewMutex("job").Lock)
		time.Sleep(ms)
		last := f.Async(f.Ctx, p.NewMutex("job", redlock.WithMaxWait(time.Second)).Lock)
		require.NoError(t, errors.Join(blocker.Unlock(f.Ctx), (<-firstIn).Err))
		time.Sleep(ms)
		require.NoError(t, errors.Join(first.Unlock(f.Ctx), (<-otherIn).Err))
		err := (<-last).Err
		rig.Only(t, err, redlock.ErrTaken)
		require.NotContains(t, err.Error(), "another caller")
	})
}

func TestSubscriptionsEndWhenNobodyWaits(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		channels := func() []string { return f.Admin[0].PubSubChannels(f.Ctx, "*").Val() }
		p, holder := f.Process(rig.NoPolling), f.Process(redlock.WithTTL(time.Hour))
		for range 2 { // the second time, it subscribes anew
			held := holder.Lock("job")
			writer := f.Async(f.Ctx, func(ctx context.Context) error { return p.NewMutex("job").Do(ctx, rig.Work(0)) })
			time.Sleep(ms) // a reader that has waited as long could go first
			reader := f.Async(f.Ctx, func(ctx context.Context) error { return p.NewReadMutex("job").Do(ctx, rig.Work(0)) })
			time.Sleep(time.Minute - ms)
			require.Len(t, channels(), 2)
			require.NoError(t, held.Unlock(f.Ctx))
			(<-writer).Is(t, time.Minute)
			require.NoError(t, (<-reader).Err)
			time.Sleep(9 * time.Second)
			require.Len(t, channels(), 2)
			time.Sleep(2 * time.Second)
			require.Empty(t, channels())
		}
	})
}

func TestPollsAreStretchedWhenManyNamesAreWanted(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p, run := f.Process(), f.Within(2001*ms)
		perSecond := rate(p.Wires.Count("evalsha"), time.Second, 2*time.Second)
		rig.Together(600, func(i int) {
			assert.NoError(t, f.Admin[0].Set(f.Ctx, name(i), "other", 0).Err())
			assert.ErrorIs(t, p.NewMutex(name(i)).Lock(run), redlock.ErrTaken)
		})
		require.InEpsilon(t, 1000, perSecond(), 0.15)
	})
}

func TestAnAnswerEndsAnOutage(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Set("job", "other")
		p := f.Process()
		time.AfterFunc(5*time.Second, f.Nodes.Partition(p.Clients...))
		time.AfterFunc(7*time.Second, func() { f.Nodes.Partition(p.Clients...) })
		r := rig.Timed(f.Ctx, p.NewMutex("job").Lock)
		rig.Only(t, r.Err, redlock.ErrNoQuorum)
		require.InDelta(t, 17.4, r.Took.Seconds(), 0.45)
	})
}

func TestAWaiterOnlyPollsWhileTheLockIsTaken(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		f.Set("job", "other", 0, 1, 2)
		p := f.Process()
		sets := p.Wires[4:].Count("set")
		rig.Only(t, p.NewMutex("job", redlock.WithMaxWait(ttl)).Lock(f.Ctx), redlock.ErrTaken)
		require.EqualValues(t, 1, sets.Load())
	})
}

func TestAWaiterGetsAFreeLockPastAnyNumberOfDeadOnes(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		for i := range 100 {
			f.Run("zadd " + format.QueueKey("job") + " 1 " + name(i))
		}
		f.Process().Lock("job") // it crashes
		r := rig.Timed(f.Ctx, f.Process(rig.NoPolling).NewMutex("job").Lock)
		require.NoError(t, r.Err)
		require.Greater(t, r.Took, ttl+time.Second, "it lets those ahead go first")
		require.Less(t, r.Took, ttl+2*time.Second)
	})
}
