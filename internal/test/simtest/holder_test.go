package simtest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// A hold is lost only if a majority really cannot confirm it within its validity, and
// a call fails only if nodes really do not answer.

// keep takes n locks at one instant and keeps them alive. The function that it
// returns checks that none has been lost.
func keep(p *rig.Process, n int, opts ...redlock.MutexOption) (requireKept func()) {
	jobs := make([]context.Context, n)
	rig.Together(n, func(i int) {
		m := p.NewMutex(fmt.Sprintf("kept-%05d", i), opts...)
		assert.NoError(p.Fleet.T, m.Lock(p.Fleet.Ctx))
		jobs[i] = m.KeepAlive(p.Fleet.Ctx)
	})
	return func() {
		p.Fleet.T.Helper()
		for _, job := range jobs {
			require.NoError(p.Fleet.T, context.Cause(job))
		}
	}
}

func TestAHoldSurvivesARoundTripAboveTheNodeTimeout(t *testing.T) {
	roundTrips := map[string]time.Duration{"just above": 550 * ms, "far above": 2 * time.Second}
	rig.SimulateEach(t, 5, roundTrips, func(t *testing.T, f *rig.Fleet, roundTrip time.Duration) {
		p := f.Process()
		require.NoError(t, p.NewMutex("job").Do(f.Ctx, func(ctx context.Context) error {
			p.Delay(roundTrip)
			return rig.Work(3 * ttl)(ctx)
		}))
	})
}

func TestAShortHoldSurvivesOnALongRoundTrip(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		p := f.Process(redlock.WithTTL(500*ms), redlock.WithNodeTimeout(400*ms)).Delay(130 * ms)
		require.NoError(t, p.NewMutex("job").Do(f.Ctx, rig.Work(2*time.Second)))
	})
}

// Two nodes say yes and two no, so the verdict would wait for the silent one.
func TestARenewalRepairsAndAsksAgainAfterAnEighthOfTheTTL(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		m := p.Lock("job")
		f.Set("job", "", 3, 4)
		f.Freeze(0)
		require.NoError(t, rig.Work(2*ttl)(m.KeepAlive(f.Ctx)))
		require.Equal(t, validity*32/100+ttl/8, p.Events(redlock.EventExtended)[0].Duration)
		f.RequireValue("job", m.Token(), 1, 2, 3, 4)
	})
}

// The renewals fall due together, so the last waits far longer than a node timeout.
// If all were sent twice, the link could not carry them.
func TestHoldsSurviveOnALinkThatJustCarriesTheirRenewals(t *testing.T) {
	rig.SimulateEach(t, 1, map[string]int{"150%": 150, "110%": 110}, func(_ *testing.T, f *rig.Fleet, percent int) {
		p := f.Process(redlock.WithTTL(3 * time.Second))
		requireKept := keep(p, 600)
		p.Delay(2 * ms).Wires.Sent()
		time.Sleep(1500 * ms) // covers one renewal of each, and they come once a second
		p.Wires.Limit(p.Wires.Sent() * percent / 100)
		time.Sleep(6 * time.Second)
		requireKept()
	})
}

func TestOverloadMakesCallersWaitAndCostsHoldersNothing(t *testing.T) {
	const rate, span = 200_000, 4 * time.Second
	pairs := func(callers int) (count int64) {
		rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
			p := f.Process()
			requireKept := keep(p, 10, redlock.WithTTL(3*time.Second))
			p.Delay(2 * ms).Wires.Limit(rate)
			var done, failed atomic.Int64
			ctx := f.Within(span)
			rig.Together(callers, func(i int) {
				for m := p.NewMutex(name(i)); ctx.Err() == nil; {
					if err := m.TryLock(ctx); err == nil && m.Unlock(ctx) == nil {
						done.Add(1)
					} else if ctx.Err() == nil {
						failed.Add(1)
						return
					}
				}
			})
			requireKept()
			require.Zero(t, failed.Load())
			count = done.Load()
		})
		return count
	}
	require.Greater(t, pairs(5000), pairs(100)*8/10)
}

// Commands for one key stay in order, so a renewal stands behind these attempts.
func TestAHoldSurvivesItsOwnProcessTryingItsName(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		job := p.Lock("job", redlock.WithTTL(2*time.Second)).KeepAlive(f.Ctx)
		p.Delay(2 * ms).Wires.Limit(200_000)
		ctx := f.Within(2500 * ms)
		rig.Together(4000, func(int) {
			for m := p.NewMutex("job"); ctx.Err() == nil; {
				assert.Error(t, m.TryLock(ctx))
			}
		})
		require.NoError(t, context.Cause(job))
	})
}

func TestABurstOfCallersOnNewClients(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.ColdProcess().Delay(2 * ms)
		p.Wires.Limit(100_000) // carries about 550 attempts in a node timeout
		var failed, short atomic.Int64
		rig.Together(2000, func(i int) {
			if m := p.NewMutex(name(i)); m.TryLock(f.Ctx) != nil {
				failed.Add(1)
			} else if time.Until(m.Until()) < validity-nodeTimeout {
				short.Add(1)
			}
		})
		require.Zero(t, failed.Load())
		require.Zero(t, short.Load(), "the wait in the process costs no validity")
	})
}

// fillPools leaves as many idle connections to each node as the library uses at most.
func fillPools(p *rig.Process) {
	p.Delay(10 * ms)
	rig.Together(8, func(i int) {
		time.Sleep(time.Duration(i) * ms)
		_, err := p.Inspect(p.Fleet.Ctx, name(i))
		assert.NoError(p.Fleet.T, err)
	})
	p.Delay(2 * ms)
	require.EqualValues(p.Fleet.T, 8, p.Clients[0].PoolStats().PipelineStats.IdleConns)
}

// The round trip grows past the node timeout, but an answer comes every 150 ms.
func TestANodeThatKeepsAnsweringIsSlowAndNotDown(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		fillPools(p)
		rig.Together(15, func(i int) {
			time.Sleep(time.Duration(i) * 100 * ms)
			p.Delay(time.Duration(i) * 50 * ms)
			assert.NoError(t, p.NewMutex(name(i), redlock.WithNodeTimeout(time.Second)).TryLock(f.Ctx))
		})
		time.Sleep(time.Second)
		require.Empty(t, p.Events(redlock.EventNodeDown))
	})
}

func TestANodeThatIsKnownToBeFarIsNotPinged(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		job := p.Lock("job").KeepAlive(f.Ctx)
		p.Delay(700 * ms)
		pings := p.Wires.Count("ping")
		time.Sleep(ttl)
		require.Positive(t, pings.Swap(0), "the first slow answer is a surprise")
		require.NoError(t, rig.Work(2*ttl)(job))
		require.Zero(t, pings.Load())
	})
}

// A plain second SET would meet the key of the first, and say no.
func TestASetIsResentInTheFormThatCanRunTwice(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process().Delay(10 * ms)
		holder := func(ctx context.Context) error { _, _, err := p.Holder(ctx, "job"); return err }
		rig.Only(t, holder(f.Ctx))
		// The last two calls wait for the first, and then share a pipeline. That is overdue
		// after the shorter of their node timeouts, so the SET has time for a second copy.
		f.Async(f.Ctx, holder)
		locked := f.Async(f.Ctx, p.NewMutex("job", redlock.WithNodeTimeout(ttl/2)).TryLock)
		f.Async(f.Ctx, holder)
		time.Sleep(17 * ms)
		require.NotEmpty(t, f.Values("job")[0], "the SET has run, and its reply is on the way")
		p.Wires.Forget(false)
		rig.Only(t, (<-locked).Err)
		require.Equal(t, 1, p.Events(redlock.EventAcquired)[0].Attempts)
	})
}

// At the short TTL, go-redis's own timeout would come too late for the renewal.
func TestAHoldSurvivesAFirewallThatForgetsItsConnections(t *testing.T) {
	rig.SimulateEach(t, 5, map[string]time.Duration{"default": ttl, "short": 3 * time.Second}, func(t *testing.T, f *rig.Fleet, ttl time.Duration) {
		p := f.Process(redlock.WithTTL(ttl))
		fillPools(p)
		require.NoError(t, p.NewMutex("job").Do(f.Ctx, func(ctx context.Context) error {
			time.Sleep(10 * ms)
			p.Wires.Forget(false)
			return rig.Work(2 * ttl)(ctx)
		}))
		time.Sleep(10 * ms)
		f.RequireValue("job", "")
	})
}

func TestCallsWorkSoonAfterAFirewallForgetsTheConnections(t *testing.T) {
	rig.SimulateEach(t, 1, map[string]int{"one caller": 1, "four": 4, "twelve": 12}, func(t *testing.T, f *rig.Fleet, callers int) {
		p := f.Process()
		fillPools(p)
		p.Wires.Forget(false)
		start := time.Now()
		rig.Together(callers, func(i int) {
			time.Sleep(time.Duration(i) * ms)
			for m := p.NewMutex(name(i)); time.Since(start) < 7*time.Second; time.Sleep(300 * ms) {
				err := m.TryLock(f.Ctx)
				if err == nil {
					err = m.Unlock(f.Ctx)
				}
				if time.Since(start) > 1500*ms && !assert.NoError(t, err, "after %v", time.Since(start)) {
					return
				}
			}
		})
	})
}

func TestWakeUpsComeBackAfterAFirewallForgetsTheSubscriptions(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		holder := f.Process().Lock("job", redlock.WithTTL(time.Hour))
		p := f.Process(rig.NoPolling)
		waiter := f.Async(f.Within(time.Minute), p.NewMutex("job").Lock)
		p.Wires.Forget(true)
		time.Sleep(15 * time.Second)
		require.NoError(t, holder.Unlock(f.Ctx))
		(<-waiter).Is(t, 15*time.Second)
	})
}

func TestAQuietSubscriptionIsKept(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Set("job", "other", 0)
		p := f.Process(rig.NoPolling)
		rig.Only(t, p.NewMutex("job").Lock(f.Within(time.Minute)), context.DeadlineExceeded, redlock.ErrTaken)
		require.EqualValues(t, 1, p.Clients[0].PoolStats().PubSubStats.Created)
	})
}

func TestAHookThatPanicsFailsOnlyItsNode(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		boom := func([]redis.Cmder) error { panic("boom") }
		p.Wires[:1].Intercept(boom)
		require.NoError(t, p.NewMutex("job").Do(f.Ctx, rig.Work(ttl)))
		down := p.Events(redlock.EventNodeDown)
		require.Len(t, down, 1)
		require.Equal(t, f.Nodes.Node(0).Addr(), down[0].Addr)
		require.ErrorContains(t, down[0].Err, "boom")

		p.Wires[:3].Intercept(boom)
		err := p.NewMutex("job").TryLock(f.Ctx)
		rig.Only(t, err, redlock.ErrNoQuorum)
		require.ErrorContains(t, rig.Details(t, err).Nodes[2].Err, "boom")

		p.Wires.Intercept(nil)
		require.NoError(t, p.NewMutex("job").Lock(f.Ctx))
	})
}
