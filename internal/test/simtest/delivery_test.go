package simtest

import (
	"context"
	"slices"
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

// slowAllButPing delays each pipeline except a ping, as behind a proxy that answers PING
// itself. So a newer one is always answered first. It returns a count of the delayed ones.
func slowAllButPing(p *rig.Process, d time.Duration) *atomic.Int32 {
	var sent atomic.Int32
	p.Wires.Intercept(func(cmds []redis.Cmder) error {
		if cmds[0].Name() != "ping" {
			sent.Add(1)
			time.Sleep(d)
		}
		return nil
	})
	return &sent
}

func TestAYesCountsThoughItsPipelineWasResent(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		rig.Only(t, p.NewMutex("k").Do(f.Ctx, func(ctx context.Context) error {
			defer p.Wires.Intercept(nil)
			slowAllButPing(p, 2500*ms)
			return rig.Work(3 * ttl / 2)(ctx)
		}))
	})
}

func TestASlowCleanupIsNotResentForEver(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		sent := slowAllButPing(p, 700*ms)
		rig.Only(t, p.NewMutex("k").TryLock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(ttl / 2)
		f.RequireValue("k", "")
		before := sent.Load()
		time.Sleep(ttl)
		require.Equal(t, before, sent.Load())
	})
}

func TestASetThatRunsAfterItsCleanupIsCleanedUpAgain(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			if cmds[0].Name() == "set" {
				time.Sleep(3 * time.Second) // as if it waited for a new connection
			}
			return nil
		})
		rig.Only(t, p.NewMutex("k").TryLock(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(3 * time.Second)
		f.RequireValue("k", "")
	})
}

func TestAnExtensionThatRunsAfterItsReleaseDoesNotOutlastTheMinimumHold(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process()
		m := p.Lock("k", redlock.WithMinHold(4*time.Second))
		var delayed atomic.Bool
		p.Wires.Intercept(func([]redis.Cmder) error {
			if !delayed.Swap(true) {
				time.Sleep(3 * time.Second) // as if it waited for a new connection
			}
			return nil
		})
		rig.Only(t, m.Extend(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(time.Second)
		rig.Only(t, m.Unlock(f.Ctx))
		time.Sleep(3 * time.Second)
		f.RequireValue("k", "")
	})
}

func TestCallersThatTheWindowSkippedGetTheirTurn(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.ColdProcess().Delay(50 * ms)
		ctx := f.Within(900 * ms) // the first attempts take 350 ms, with connections and records, so the rest seem hopeless
		rig.Together(200, func(i int) { assert.NoError(t, p.NewMutex(name(i)).TryLock(ctx)) })
	})
}

func TestCallersBehindABusySharedMutexHearThatItIsTaken(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delay(4*ms).NewMutex("k", redlock.WithMaxWait(100*ms))
		var late atomic.Int32
		rig.Together(50, func(i int) {
			time.Sleep(time.Duration(i) * 1100 * time.Microsecond)
			if err := m.Lock(f.Ctx); err == nil {
				assert.NoError(t, m.Unlock(f.Ctx))
			} else if assert.ErrorIs(t, err, redlock.ErrTaken) {
				late.Add(1)
			}
		})
		require.Positive(t, late.Load())
	})
}

func TestATryLockThatGetsNoNodeTakesOneRoundTrip(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		f.Process().Lock("k")
		rig.Timed(f.Ctx, f.Process().Delay(50*ms).NewMutex("k").TryLock).Is(t, 50*ms, redlock.ErrTaken)
	})
}

func TestAFenceThatAsksAgainRemembersHigherCounters(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		// An eighth of this TTL is just under the node timeout.
		p := f.Process(redlock.WithTTL(3800*ms), redlock.WithNodeTimeout(nodeTimeout))
		_, err := p.Lock("loads the script").Fence(f.Ctx)
		require.NoError(t, err)
		m := p.Lock("k")
		ahead := time.Now().Add(time.Hour).UnixMicro()
		for _, c := range f.Admin[:2] {
			require.NoError(t, c.Set(f.Ctx, format.FenceKey("k"), ahead, 0).Err())
		}
		p.Delay(40 * ms)
		f.Freeze(4)
		fence, err := m.Fence(f.Ctx)
		require.NoError(t, err)
		require.Greater(t, fence, ahead)
	})
}

func TestCleanupsThatFailTogetherFallBackTogether(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		p := f.Process().Delay(10 * ms)
		holder := p.Lock("k")
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			for _, c := range cmds {
				if slices.Contains(c.Args(), any(format.QueueKey("k"))) {
					c.Args()[0] = "forbidden" // as by an ACL that covers only the lock's own key
				}
			}
			return nil
		})
		rig.Together(50, func(int) { assert.ErrorIs(t, p.NewMutex("k").TryLock(f.Ctx), redlock.ErrTaken) })
		extension := rig.Timed(f.Ctx, holder.Extend) // it waits behind their withdrawals
		rig.Only(t, extension.Err)
		require.Less(t, extension.Took, 100*ms)
	})
}

// movingShard is a cluster client whose one shard can get another master.
type movingShard struct {
	*redis.Client
	master atomic.Pointer[redis.Client]
}

func (c *movingShard) MasterForKey(context.Context, string) (*redis.Client, error) {
	return c.master.Load(), nil
}

func TestAShardsNewMasterEndsTheOutage(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		c := &movingShard{Client: f.Clients()[0]}
		c.master.Store(f.Clients()[0])
		var ups atomic.Int32
		r, err := redlock.New([]*movingShard{c}, redlock.WithObserver(func(e redlock.Event) {
			if e.Kind == redlock.EventNodeUp {
				ups.Add(1)
			}
		}))
		require.NoError(t, err)
		defer func() { require.NoError(t, r.Close()) }()

		f.Kill(0)
		rig.Only(t, r.Ping(f.Ctx), redlock.ErrNoQuorum)
		time.Sleep(2 * ttl)
		c.master.Store(f.Clients()[0])
		f.Restart(0)
		rig.Only(t, r.NewMutex("k").Do(f.Ctx, rig.Work(time.Second)))
		require.EqualValues(t, 1, ups.Load())
	})
}

func TestSeveralNamesReportARenewalThatIsDenied(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		p := f.Process().Delay(100 * ms)
		const denial = rig.ReplyError("NOPERM this user has no permissions to run the 'evalsha' command")
		p.Wires.Intercept(func(cmds []redis.Cmder) error {
			if cmds[0].Name() == "set" {
				return nil
			}
			for _, c := range cmds {
				c.SetErr(denial)
			}
			return denial
		})
		// Taking the names takes so long that the first must be renewed.
		err := p.NewMultiMutex([]string{"a", "b", "c"}, redlock.WithTTL(1500*ms), redlock.WithNodeTimeout(time.Second)).Lock(f.Within(ttl))
		rig.Only(t, err, redlock.ErrNoQuorum)
		require.ErrorContains(t, err, "NOPERM")
		require.Len(t, p.Events(redlock.EventAcquired), 3, "it started again")
		require.Equal(t, "lock", rig.Details(t, err).Op)
	})
}
