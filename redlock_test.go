package redlock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// This file has a test for each rule of the algorithm. They run in fake time, so every
// time is exact. The rest of the API is tested in internal/test/simtest and realtest.

// The tests use the default options.
const (
	ms          = time.Millisecond
	ttl         = 10 * time.Second
	drift       = ttl/100 + 2*ms
	nodeTimeout = ttl / 20
)

func TestEveryNodeGetsTheTokenForOneTTL(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Lock("job")
		f.RequireValue("job", m.Token())
		for _, c := range f.Admin {
			require.Equal(t, ttl, c.PTTL(f.Ctx, "job").Val())
		}
	})
}

func TestEveryHoldHasANewToken(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		m, seen := f.Process().NewMutex("job"), map[string]bool{}
		for range 10 {
			require.NoError(t, m.Lock(f.Ctx))
			require.Regexp(t, `^[0-9a-f]{32}$`, m.Token())
			seen[m.Token()] = true
			require.NoError(t, m.Unlock(f.Ctx))
		}
		require.Len(t, seen, 10)
	})
}

func TestNodesAreAskedAtOnceAndTheFastestMajorityDecides(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delays(50*ms, 10*ms, 40*ms, 20*ms, 30*ms).NewMutex("job")
		rig.Timed(f.Ctx, m.Lock).Is(t, 30*ms)
	})
}

func TestANodeIsWaitedForUntilItsTimeout(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		rig.Timed(f.Ctx, f.Process().Delays(0, nodeTimeout-2*ms, ttl).NewMutex("a").TryLock).Is(t, nodeTimeout-2*ms)
		rig.Timed(f.Ctx, f.Process().Delays(0, nodeTimeout+2*ms, ttl).NewMutex("b").TryLock).Is(t, nodeTimeout, redlock.ErrNoQuorum)
	})
}

func TestAMajorityMustGrantTheLock(t *testing.T) {
	for _, c := range []struct {
		yes, no, silent int
		want            error
	}{
		{1, 0, 0, nil}, {2, 1, 0, nil}, {3, 2, 0, nil}, {3, 0, 2, nil},
		{0, 1, 0, redlock.ErrTaken}, {2, 2, 0, redlock.ErrTaken}, {2, 3, 0, redlock.ErrTaken}, {2, 1, 2, redlock.ErrTaken},
		{2, 0, 2, redlock.ErrNoQuorum}, {2, 0, 3, redlock.ErrNoQuorum}, {1, 1, 3, redlock.ErrNoQuorum},
	} {
		t.Run(fmt.Sprintf("%d yes, %d no, %d silent", c.yes, c.no, c.silent), func(t *testing.T) {
			rig.Simulate(t, c.yes+c.no+c.silent, func(t *testing.T, f *rig.Fleet) {
				for i := range c.no {
					f.Set("job", "other", i)
				}
				for i := range c.silent {
					f.Freeze(c.no + i)
				}
				require.ErrorIs(t, f.Redlock().NewMutex("job").TryLock(f.Ctx), c.want)
			})
		})
	}
}

func TestValidityIsTheTTLLessElapsedTimeAndDrift(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delay(30 * ms).NewMutex("job")
		rig.Timed(f.Ctx, m.Lock).Is(t, 30*ms)
		require.Equal(t, ttl-30*ms-drift, time.Until(m.Until()))
	})
}

func TestAMajorityThatLeavesNoValidityIsNoLock(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		// The process warms up with this drift. Otherwise the restart guard would now write a longer
		// record, and the withdrawal might have to wait for a second connection.
		m := f.Process(redlock.WithDriftFactor(0.75), redlock.WithNodeTimeout(ttl/2)).Delay(ttl/4 - 2*ms).NewMutex("job")
		rig.Timed(f.Ctx, m.TryLock).Is(t, ttl/4-2*ms, redlock.ErrNoQuorum)
		time.Sleep(ttl / 2) // the withdrawal is sent twice, since its script is new to the node
		f.RequireValue("job", "")
	})
}

func TestAFailedAttemptIsWithdrawnAlsoFromNodesThatDidNotAnswer(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().NewMutex("job")
		f.Set("job", "other", 0, 1, 2)
		f.Freeze(4)
		rig.Timed(f.Ctx, m.TryLock).Is(t, 0, redlock.ErrTaken)
		time.Sleep(time.Second)
		f.Thaw(4)
		require.Equal(t, []string{"other", "other", "other", "", ""}, f.Values("job"))
	})
}

func TestUnlockDeletesOnlyItsOwnToken(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Lock("job")
		f.Set("job", "other", 3, 4)
		require.NoError(t, m.Unlock(f.Ctx))
		require.Equal(t, []string{"", "", "", "other", "other"}, f.Values("job"))
	})
}

func TestARefusedCallerRetriesAfterARandomDelay(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		m, waits := f.Process().NewMutex("job"), map[time.Duration]bool{}
		for range 10 {
			f.Set("job", "other", 0)
			time.AfterFunc(ms, func() { f.Nodes.Expire("job") }) // this wakes nobody
			start := time.Now()
			require.NoError(t, m.Lock(f.Ctx))
			require.WithinRange(t, time.Now(), start.Add(50*ms), start.Add(250*ms))
			waits[time.Since(start)] = true
			require.NoError(t, m.Unlock(f.Ctx))
		}
		require.Greater(t, len(waits), 5)
	})
}

func TestACrashedHolderBlocksTheLockForOneTTL(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		crashed, next := f.Process().Lock("job"), f.Process().NewMutex("job")
		time.Sleep(ttl - ms)
		require.ErrorIs(t, next.TryLock(f.Ctx), redlock.ErrTaken)
		time.Sleep(ms)
		require.NoError(t, next.TryLock(f.Ctx))
		require.Equal(t, drift, time.Since(crashed.Until()))
	})
}

func TestAnExtensionCountsFromBeforeItWasSent(t *testing.T) {
	rig.Simulate(t, 3, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delay(30 * ms).Lock("job")
		time.Sleep(ttl / 2)
		rig.Timed(f.Ctx, m.Extend).Is(t, 30*ms)
		require.Equal(t, ttl-30*ms-drift, time.Until(m.Until()))
		require.Equal(t, ttl-15*ms, f.Admin[0].PTTL(f.Ctx, "job").Val())
	})
}

func TestAnExtensionNeedsAMajorityWithTheToken(t *testing.T) {
	rig.Simulate(t, 5, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Lock("job")
		f.Set("job", "other", 0, 1)
		require.NoError(t, m.Extend(f.Ctx))
		f.Set("job", "other", 2)
		require.ErrorIs(t, m.Extend(f.Ctx), redlock.ErrLost)
	})
}

func TestAnExtensionMustBeConfirmedWithinTheValidity(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		m := f.Process().Delay(30 * ms).Lock("job")
		time.Sleep(time.Until(m.Until()) - 31*ms)
		rig.Timed(f.Ctx, m.Extend).Is(t, 30*ms)
		time.Sleep(time.Until(m.Until()) - 29*ms)
		rig.Timed(f.Ctx, m.Extend).Is(t, 29*ms, redlock.ErrLost)
	})
}

// The TTL and the drift are 10.102 s. That is rounded up, and a second is added, since
// Redis can report almost one more than has passed.
func TestWithTheGuardARestartedNodeHasNoVoteUntilItsLocksHaveEnded(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		m := f.Redlock(redlock.WithRestartGuard(ttl)).NewMutex("job")
		f.Restart(0)
		time.Sleep(12*time.Second - ms)
		require.ErrorIs(t, m.TryLock(f.Ctx), redlock.ErrGuarded)
		time.Sleep(ms)
		require.NoError(t, m.TryLock(f.Ctx))
	})
}
